#pragma once

// Which tiles a block of the Hopper kernel computes. One producer warp runs this, ahead of the products.

#include "backends/block_order.hpp"
#include "backends/tile/global.hpp"
#include "backends/tile/warp.hpp"
#include "kernels/fp8_gemm/problem.hpp"

namespace anywarp::fp8_gemm {

/// One pass over K. The tile's rows start at `row`, and those of the segment are stored. No `parts` ends the block.
struct alignas(16) Work {
  Segment segment;
  int row;
  int column;
  int parts;
  int shares_weights;  // With the other block of its pair.
};

/// Numbers the live tiles of all batches, so that dead rows cost nothing. Each lane looks after one batch in 32.
class LiveTiles {
 public:
  struct Tile {
    int batch;
    int live_rows;
    TileIndex index;
  };

  AW_DEVICE LiveTiles(const Problem& p, int tile_rows, int tiles_n) : p_(p), tile_rows_(tile_rows), tiles_n_(tiles_n) {
    read_batches();
    count_ = through(31);
    for (int batch = 32; batch < p.batches; batch += 32)
      count_ += tile::reduce_warp(tiles_of(rows_of(batch)), tile::Sum{});
  }

  AW_DEVICE int count() const { return count_; }

  /// `number` is below `count`, and no less than at the last call.
  AW_DEVICE Tile at(int number, int band) {
    while (number >= through(31)) {
      first_batch_ += 32;
      read_batches();
    }
    const int lane = __popc(__ballot_sync(~0U, through_ <= number));
    const auto rows = static_cast<int>(simt::shuffle(rows_, lane));
    const int within = number - (through(lane) - tiles_of(rows));
    return {first_batch_ + lane, rows, banded_tile(within, ceil_div(rows, tile_rows_), tiles_n_, band)};
  }

 private:
  AW_DEVICE int rows_of(int first_batch) const {
    const int batch = first_batch + tile::lane_index();
    return batch < p_.batches ? p_.live_rows<tile::GlobalMemory>(batch) : 0;
  }
  AW_DEVICE int tiles_of(int rows) const { return ceil_div(rows, tile_rows_) * tiles_n_; }
  AW_DEVICE int through(int lane) const { return static_cast<int>(simt::shuffle(through_, lane)); }

  AW_DEVICE void read_batches() {
    const int before = through(31);
    rows_ = rows_of(first_batch_);
    through_ = tiles_of(rows_);
    AW_UNROLL
    for (int step = 1; step < 32; step *= 2) {
      const int lower = __shfl_up_sync(~0U, through_, step);
      if (tile::lane_index() >= step) through_ += lower;
    }
    through_ += before;
  }

  const Problem& p_;
  int tile_rows_;
  int tiles_n_;
  int count_ = 0;
  int first_batch_ = 0;
  int rows_ = 0;
  int through_ = 0;  // The tiles of this lane's batch and of all before it.
};

/// Where a block stands in the grid. A pair takes two tiles of M under the same weights.
struct Place {
  int cluster;
  int clusters;
  int band;
  bool paired;
  int half;  // Of its pair.
};

/// The first work of a block, if every batch has `rows` live ones. It reads no memory.
template <int bm, int width, int parts>
AW_DEVICE Work likely_first_work(const Problem& p, Place place, int rows) {
  const int tile_rows = place.paired ? 2 * bm : bm;
  const int tiles_m = ceil_div(rows, tile_rows);
  const int tiles_n = ceil_div(p.n, parts * width);
  const int batch = place.cluster / (tiles_m * tiles_n);
  const TileIndex index = banded_tile(place.cluster % (tiles_m * tiles_n), tiles_m, tiles_n, place.band);
  return {{batch, batch, 0, 0}, index.m * tile_rows, index.n * parts * width, batch < p.batches ? parts : 0, 0};
}

/// Calls `function(work)` for each of a block's passes, in tiles of `bm` rows and `parts` parts of `width` columns.
template <int bm, int width, int parts, class Function>
AW_DEVICE void for_each_work(const Problem& p, Place place, Function function) {
  const int tile_rows = place.paired ? 2 * bm : bm;
  LiveTiles tiles(p, tile_rows, ceil_div(p.n, parts * width));
  // A last wave that would leave half the card idle is dealt out in single parts.
  const int last_wave = tiles.count() % place.clusters;
  const int divided = parts * last_wave <= place.clusters ? last_wave : 0;
  const int whole = tiles.count() - divided;

  for (int item = place.cluster; item < whole + parts * divided; item += place.clusters) {
    const LiveTiles::Tile tile = tiles.at(item < whole ? item : whole + (item - whole) / parts, place.band);
    const int column = (tile.index.n * parts + (item < whole ? 0 : (item - whole) % parts)) * width;
    if (column >= p.n) continue;
    const int live_parts = item < whole && p.n - column > width ? parts : 1;

    const int row = tile.index.m * tile_rows + place.half * bm;
    const int other_row = tile.index.m * tile_rows + (1 - place.half) * bm;
    const auto next = [&](int from, int tile_row) {
      return p.next_segment<tile::GlobalMemory>(tile.batch, from, lesser(tile_row + bm, tile.live_rows), tile::Warp{});
    };
    // A pair makes its passes together. A block with nothing left still fetches half of the other's weights.
    for (int own_from = row, other_from = other_row;;) {
      Segment own = next(own_from, row);
      const Segment other = place.paired ? next(other_from, other_row) : Segment{};
      const bool own_idle = own.first >= own.end;
      const bool other_idle = other.first >= other.end;
      if (own_idle && other_idle) break;
      if (own_idle) own.group = other.group;
      own_from = own.end;
      other_from = other.end;
      // The last tile moves back, since the copy engine is slow on rows outside a matrix.
      function(Work{own, greater(lesser(row, p.m - bm), 0), column, live_parts,
                    place.paired && (other_idle || own.group == other.group)});
    }
  }
}

}  // namespace anywarp::fp8_gemm
