#pragma once

// Tiles of contiguous rows that start where their groups do. On a fixed grid, a tile would make a pass for each group
// in it, and tiles of padding would unbalance the blocks.

#include "backends/block_order.hpp"
#include "backends/tile/global.hpp"
#include "backends/tile/warp.hpp"
#include "kernels/gemm/sm90/arguments.hpp"

namespace anywarp::gemm {

/// By a whole warp, which reads every index once, as far ahead as its block's tiles lie. A *run* is all the
/// neighbouring rows of one matrix.
class RunTiles {
 public:
  AW_DEVICE RunTiles(const Scheduler& rows, const Grid& grid) : rows_(rows), grid_(grid) {}

  /// To the run that holds this tile, if there is one. `number` is no less than at the last call.
  AW_DEVICE bool seek(int number) {
    AW_ROLLED
    while (number >= tiles_) {
      first_ = next(end_, /*is_live=*/true);
      if (first_ >= rows_.m) return false;
      end_ = lesser(next(first_ + 1, /*is_live=*/false), rows_.m);
      tiles_ += tiles_m() * grid_.tiles_n;
    }
    return true;
  }

  AW_DEVICE Segment run() const { return {0, matrix(), first_, end_}; }
  /// Within the run.
  AW_DEVICE TileIndex index(int number) const {
    return banded_tile(number - tiles_ + tiles_m() * grid_.tiles_n, tiles_m(), grid_.tiles_n, grid_.band);
  }

 private:
  static constexpr int words = 16, window = 32 * words;

  AW_DEVICE int tiles_m() const { return ceil_div(end_ - first_, grid_.tile_rows); }
  AW_DEVICE int matrix() const { return rows_.indices.at<tile::GlobalMemory>(first_); }

  /// The first row from `from` on that starts a run, or any stretch of equal indices; or one past M.
  AW_DEVICE int next(int from, bool is_live) {
    AW_ROLLED
    for (; from < rows_.m; from = base_ + window) {
      if (from >= base_ + window) load_window();
      const int own = base_ + 32 * tile::lane_index();
      const u32 later = from <= own ? ~0U : from < own + 32 ? ~0U << (from - own) : 0;
      const u32 found = changes_ & (is_live ? live_ : ~0U) & later;
      const u32 least = ~sm90::greatest_of_warp(found != 0 ? ~(own + __popc(~found & (found - 1))) : 0);
      if (least != ~0U) return static_cast<int>(least);
    }
    return rows_.m;
  }

  /// The first `words` lanes each keep a bit for 32 rows.
  AW_DEVICE void load_window() {
    const int lane = tile::lane_index();
    base_ += window;
    int indices[words];
    const auto load = [&](IndexVector all) {
      AW_UNROLL
      for (int i = 0; i < words; ++i)
        indices[i] = all.at<tile::GlobalMemory>(lesser(base_ + 32 * i + lane, rows_.m - 1));
    };
    // The branch is outside the loads, so that those overlap.
    rows_.indices.wide ? load({rows_.indices.data, true}) : load({rows_.indices.data, false});
    AW_UNROLL
    for (int i = 0; i < words; ++i) {
      const int lower = tile::Warp::of_lane(indices[i], (lane - 1) & 31);
      const u32 changes = __ballot_sync(~0U, indices[i] != (lane > 0 ? lower : last_));
      const u32 live = __ballot_sync(~0U, static_cast<u32>(indices[i]) < static_cast<u32>(rows_.matrices));
      changes_ = lane == i ? changes : changes_;
      live_ = lane == i ? live : live_;
      last_ = lower;
    }
  }

  const Scheduler& rows_;
  const Grid& grid_;
  int first_ = 0, end_ = 0;  // The run's rows.
  int tiles_ = 0;            // Of this run and of all before it.
  int base_ = -window;
  int last_ = -1;  // In the first lane, the index before the next window's first.
  u32 changes_ = 0, live_ = 0;
};

}  // namespace anywarp::gemm
