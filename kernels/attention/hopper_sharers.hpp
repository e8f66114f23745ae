#pragma once

#include "backends/divisor.hpp"
#include "isa/simt.hpp"

namespace anywarp::attention {

/// Those that take part in one tile of rows: some clusters, and after all tiles' clusters some *lone* blocks, which
/// merge only through the workspace.
struct Sharers {
  Divisor parts;  // The blocks of a cluster.
  Divisor clusters;
  int lone_blocks = 0;
  bool has_spares = false;     // Whether one cluster is as a rule enough.
  Divisor units = INT32_MAX;   // Every tile's first cluster comes before any second, which may have nothing to do.
  int first_lone = INT32_MAX;  // In the grid.

  static Sharers alone() { return {1, 1}; }

  /// Returns the grid's blocks, which make whole clusters.
  int lay_out(int tiles) {
    units = tiles;
    first_lone = tiles * clusters * parts;
    return first_lone + ceil_div(tiles * lone_blocks, parts) * parts;
  }

  AW_DEVICE bool is_lone() const { return simt::block_index() >= first_lone; }
  AW_DEVICE int own_parts() const { return is_lone() ? 1 : int{parts}; }
  AW_DEVICE int rank() const { return is_lone() ? 0 : simt::block_index() % parts; }
  AW_DEVICE int unit() const { return index() % units; }
  /// Among the tile's clusters and lone blocks, which leave a partial result each.
  AW_DEVICE int member() const { return index() / units + (is_lone() ? int{clusters} : 0); }
  /// Among the tile's blocks.
  AW_DEVICE int place() const { return blocks_of(member()) + rank(); }
  AW_SHARED_CODE int members() const { return clusters + lone_blocks; }
  AW_DEVICE int blocks_of(int first_members) const {
    return first_members + lesser<int>(first_members, clusters) * (parts - 1);
  }

  /// How many members share keys that take one block `rounds`. The grid is sized for the longest that they may be.
  AW_DEVICE int busy_members(int rounds) const {
    if (rounds <= one_cluster_rounds * parts) return 1;
    return rounds > clustered_rounds * parts * clusters ? members()
                                                        : lesser<int>(clusters, (rounds - 1) / 2 / parts + 1);
  }

  /// Up to these for each block, one cluster is quicker than a merge through the workspace.
  static constexpr int one_cluster_rounds = 3;
  /// And up to these, lone blocks would save less than their merge costs.
  static constexpr int clustered_rounds = 5;

 private:
  AW_DEVICE int index() const { return is_lone() ? simt::block_index() - first_lone : simt::block_index() / parts; }
};

}  // namespace anywarp::attention
