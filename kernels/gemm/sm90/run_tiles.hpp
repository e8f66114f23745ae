#pragma once

// Tiles of contiguous rows that start where their groups do. On a fixed grid, a tile would make a pass for each group
// in it, and tiles of padding would unbalance the blocks.

#include "backends/block_order.hpp"
#include "backends/tile/global.hpp"
#include "backends/tile/warp.hpp"
#include "kernels/gemm/sm90/arguments.hpp"

namespace anywarp::gemm {

/// By a whole warp: the sum over this lane and the lower ones.
AW_DEVICE int inclusive_scan(int value) {
  AW_UNROLL
  for (int step = 1; step < 32; step *= 2) {
    const int lower = __shfl_up_sync(~0U, value, step);
    if (tile::lane_index() >= step) value += lower;
  }
  return value;
}

/// Small groups' tiles are short, so their scheduler has no time for divisions.
AW_DEVICE TileIndex tile_in_group(int number, int tiles_m, int tiles_n, int band) {
  return tiles_m <= 1 ? TileIndex{0, number} : banded_tile(number, tiles_m, tiles_n, band);
}

/// By a whole warp, which reads the indices as far ahead as its block's tiles lie. A *run* is all the neighbouring rows
/// of one matrix. A block passes over dozens of small runs from one of its tiles to the next, so each lane counts those
/// that end in a *strip* of rows. Only the first of them can be longer than a tile.
template <class Memory>
class RunTiles {
 public:
  struct Tile {
    Segment run;
    TileIndex index;  // Within the run.
  };

  AW_DEVICE RunTiles(const Scheduler& rows, const Grid& grid) : rows_(rows), grid_(grid) {}

  /// Returns whether there is such a tile. `number` is no less than at the last call.
  AW_DEVICE bool seek(int number) {
    AW_ROLLED
    while (number >= counted_ * grid_.tiles_n) {
      if (base_ + window > rows_.m) return false;
      count_window();
    }
    return true;
  }

  /// After `seek`.
  AW_DEVICE Tile at(int number) const {
    const int tile_m = number / grid_.tiles_n, owner = __popc(__ballot_sync(~0U, before_ <= tile_m)) - 1;
    const auto of_owner = [&](auto value) { return static_cast<decltype(value)>(simt::shuffle(value, owner)); };
    const int before = of_owner(before_), extra = of_owner(extra_), skipped = greater(tile_m - before - extra, 0);
    u32 ends = of_owner(ends_);
    AW_ROLLED
    for (int left = skipped; left > 0; --left) ends &= ends - 1;
    const int row = base_ + strip * owner;
    const int first = last_of(of_owner(changes_) & below_first(ends), row, of_owner(start_));
    const int within = number - (skipped > 0 ? tile_m : before) * grid_.tiles_n;
    return {{0, rows_.indices.template at<Memory>(first), first, row + __popc(below_first(ends))},
            tile_in_group(within, skipped > 0 ? 1 : 1 + extra, grid_.tiles_n, grid_.band)};
  }

 private:
  static constexpr int strip = Grid::fewest_tokens, window = 32 * strip;

  static AW_DEVICE u32 below_first(u32 bits) { return ~bits & (bits - 1); }
  static AW_DEVICE int last_of(u32 bits, int row, int none) { return bits != 0 ? row + 31 - __clz(bits) : none; }

  AW_DEVICE void count_window() {
    base_ += window;
    const int lane = tile::lane_index(), row = base_ + strip * lane;
    int indices[strip + 1];  // From the row before.
    const auto load = [&](IndexVector all) {
      AW_UNROLL
      for (int i = 0; i <= strip; ++i) {
        const auto own = static_cast<u32>(row + i - 1), m = static_cast<u32>(rows_.m);
        const int index = all.at<Memory>(lesser(own, m - 1));
        indices[i] = own < m ? index : -1;
      }
    };
    // The branch is outside the loads, so that those overlap.
    rows_.indices.wide ? load({rows_.indices.data, true}) : load({rows_.indices.data, false});
    changes_ = ends_ = 0;
    AW_UNROLL
    for (int i = 0; i < strip; ++i) {
      changes_ |= indices[i] != indices[i + 1] ? 1U << i : 0;
      ends_ |= static_cast<u32>(indices[i]) < static_cast<u32>(rows_.matrices) ? 1U << i : 0;
    }
    ends_ &= changes_;

    const int last = last_of(changes_, row, last_change_);
    const u32 changed = __ballot_sync(~0U, changes_ != 0);
    const int nearest = last_of(changed & ((1U << lane) - 1), 0, lane), lower = tile::Warp::of_lane(last, nearest);
    start_ = nearest < lane ? lower : last_change_;
    last_change_ = static_cast<int>(sm90::greatest_of_warp(last));

    const u32 first_change = below_first(changes_);
    extra_ = (ends_ & (first_change + 1)) != 0 ? (row + __popc(first_change) - start_ - 1) / grid_.tile_rows : 0;
    const int own = __popc(ends_) + extra_;
    before_ = counted_ + inclusive_scan(own) - own;
    counted_ += sm90::total_of_warp(own);
  }

  const Scheduler& rows_;
  const Grid& grid_;
  // Tiles are counted along M alone.
  int base_ = -window, counted_ = 0, last_change_ = 0;
  u32 changes_ = 0, ends_ = 0;  // A bit for each row whose index is not the last row's, and of those, each after a run.
  int start_ = 0, before_ = 0;  // The last change before the strip, and the tiles.
  int extra_ = 0;               // The tiles of its first run, less one.
};

}  // namespace anywarp::gemm
