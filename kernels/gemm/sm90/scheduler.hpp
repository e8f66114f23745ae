#pragma once

// Which tiles a block computes. One producer warp runs this, ahead of the MMAs.

#include "backends/block_order.hpp"
#include "backends/cuda/sm90/early_memory.hpp"
#include "backends/tile/global.hpp"
#include "backends/tile/warp.hpp"
#include "kernels/gemm/sm90/run_tiles.hpp"

namespace anywarp::gemm {

struct LiveTile {
  int batch;
  int live_rows;
  TileIndex index;
};

/// Numbers the live tiles of masked batches or of ragged rows' matrices, so that dead rows cost nothing. Each lane
/// looks after one batch in 32.
template <class Memory>
class LiveTiles {
 public:
  AW_DEVICE LiveTiles(const Scheduler& rows, const Divisor& tile_rows, int tiles_n)
      : scheduler_(rows), tile_rows_(tile_rows), tiles_n_(tiles_n) {}

  /// A block's first loads wait for this, so it has the counts of many batches in flight together.
  AW_DEVICE void count_all() {
    constexpr int together = 8;
    if (batches() <= 32) {
      move_to(-1);
      count_ = end_;
      return;
    }
    AW_ROLLED
    for (int first = 0; first < batches(); first += 32 * together) {
      Words words[together];
      AW_UNROLL
      for (int i = 0; i < together; ++i) words[i] = words_of(first + 32 * i);
      AW_UNROLL
      for (int i = 0; i < together; ++i) {
        if (first + 32 * i == 32 * tile::lane_index()) before_round_ = count_;
        count_ += sm90::total_of_warp(tiles_of(rows_of(first + 32 * i, words[i])));
      }
    }
  }

  AW_DEVICE int count() const { return count_; }

  /// `number` is below `count`, and no less than at the last call.
  AW_DEVICE LiveTile at(int number, int band) {
    if (number >= end_) move_to(number);
    const int lane = __popc(__ballot_sync(~0U, through_ <= number));
    const int rows = tile::Warp::of_lane(rows_, lane);
    const int within = number - (through(lane) - tiles_of(rows));
    return {first_batch_ + lane, rows, tile_in_group(within, ceil_div(rows, tile_rows_), tiles_n_, band)};
  }

 private:
  AW_DEVICE int batches() const { return scheduler_.matrices; }
  /// A batch's index and the word after it. A lane past the last batch loads that one's.
  struct Words {
    int first, second;
  };
  AW_DEVICE bool is_ragged() const { return scheduler_.row_map == RowMap::ragged; }
  AW_DEVICE Words words_of(int first_batch) const {
    const int wide = scheduler_.indices.wide ? 1 : 0;
    const int* own = static_cast<const int*>(scheduler_.indices.data) +
                     (i64{lesser(first_batch + tile::lane_index(), batches() - 1)} << wide);
    return {Memory::template load<int>(own), Memory::template load<int>(own + (is_ragged() ? 1 : wide))};
  }
  AW_DEVICE int rows_of(int first_batch, Words words) const {
    // Pinned, or each load sinks into a branch, where it waits for the one before.
    const int first = simt::pinned(words.first), second = simt::pinned(words.second);
    const int rows = is_ragged() ? static_cast<int>(static_cast<u32>(second) - first) : first;
    const int upper = scheduler_.indices.wide ? second : 0;
    const int live = upper == 0 && static_cast<u32>(rows) <= static_cast<u32>(scheduler_.m) ? rows : 0;
    return first_batch + tile::lane_index() < batches() ? live : 0;
  }
  AW_DEVICE int tiles_of(int rows) const { return ceil_div(rows, tile_rows_) * tiles_n_; }
  AW_DEVICE int through(int lane) const { return tile::Warp::of_lane(through_, lane); }

  /// To the 32 batches that hold this tile.
  AW_DEVICE void move_to(int number) {
    const int round = __popc(__ballot_sync(~0U, before_round_ <= number)) - 1;
    if (32 * round > first_batch_) {
      first_batch_ = 32 * (round - 1);
      end_ = tile::Warp::of_lane(before_round_, round);
    }
    int before = 0;
    AW_ROLLED
    do {
      before = end_;
      first_batch_ += 32;
      rows_ = rows_of(first_batch_, words_of(first_batch_));
      through_ = tiles_of(rows_);
      end_ += sm90::total_of_warp(through_);
    } while (number >= end_ && first_batch_ < batches());  // Early counts may change meanwhile.
    through_ = before + inclusive_scan(through_);
  }

  const Scheduler& scheduler_;
  const Divisor& tile_rows_;
  int tiles_n_;
  int count_ = 0;
  int before_round_ = INT32_MAX;  // In lane i, the tiles of the first 32 i batches.
  int first_batch_ = -32;
  int end_ = 0;  // Of the tiles of the lanes' batches.
  int rows_ = 0;
  int through_ = 0;  // The tiles of this lane's batch and of all before it.
};

/// A pair takes two tiles of M under the same weights.
template <bool paired>
struct TileOrder {
  static AW_DEVICE int half() { return paired ? simt::block_index() % 2 : 0; }
  static AW_DEVICE int cluster(const Grid& grid) {
    return paired ? simt::block_index() / 2 : simt::block_index() / grid.splits;
  }
  static AW_DEVICE int rows(const Grid& grid) { return paired ? 2 * grid.tokens : +grid.tokens; }

  /// A block's first work, by the indices as they stand before the earlier kernels end. Only its weights count.
  template <bool may_follow_runs>
  static AW_DEVICE Work early_first(const Problem& p, const Grid& grid) {
    const int item = cluster(grid);
    if (p.scheduler.row_map == RowMap::contiguous) {
      RunTiles<sm90::EarlyMemory> tiles(p.scheduler, grid);
      if (!may_follow_runs || !grid.follows_runs || !tiles.seek(item)) return {};
      const auto tile = tiles.at(item);
      Work work = place(p, grid, {0, 0, grid.parts}, tile.index);
      work.segment.matrix = tile.run.matrix;
      return work;
    }
    LiveTiles<sm90::EarlyMemory> tiles(p.scheduler, grid.tile_rows, grid.tiles_n);
    tiles.count_all();
    const Waves waves = Waves::of(greater(tiles.count(), 0), grid.clusters, grid.parts);
    if (item >= waves.items) return {};
    const Piece piece = piece_of(waves, item, grid.parts);
    const LiveTile tile = tiles.at(piece.tile, grid.band);
    Work work = place(p, grid, piece, tile.index);
    work.segment.matrix = tile.batch;
    return work;
  }

  /// Of dense rows. It has no parts after a block's last. This is all that stands before a kernel's first loads.
  static AW_DEVICE Work dense_work(const Problem& p, const Grid& grid, int item) {
    const Piece piece = piece_of(grid.waves, item, grid.parts);
    const int band = piece.tile / grid.band_tiles, within = piece.tile % grid.band_tiles;
    const Divisor height = (band + 1) * grid.band < grid.tiles_m ? grid.band_heights[0] : grid.band_heights[1];
    Work work = place(p, grid, piece, {band * grid.band + within % height, within / height});
    const int end = lesser(work.segment.first + grid.tokens, p.m());
    // Rows that it moved back over are stored again, unless another block would own their sums.
    const int first = grid.splits > 2 ? work.segment.first : work.row;
    work.segment = {0, 0, work.segment.first < end ? first : end, end};
    if (item >= grid.waves.items) work.parts = 0;
    return work;
  }

  /// Calls `function(work)` for each of a block's passes over grouped rows. It may claim more work once
  /// `wait_to_claim()` returns.
  template <class Function, class Wait>
  static AW_DEVICE void for_each_grouped(const Problem& p, const Grid& grid, Function function, Wait wait_to_claim) {
    const bool is_counted = p.scheduler.row_map != RowMap::contiguous;
    LiveTiles<tile::GlobalMemory> tiles(p.scheduler, grid.tile_rows, grid.tiles_n);
    if (is_counted) tiles.count_all();
    const Waves waves = is_counted ? Waves::of(tiles.count(), grid.clusters, grid.parts) : grid.waves;

    const auto after = [&](int item) {
      if (paired || grid.claim_lead == 0 || waves.items <= grid.clusters) return item + grid.clusters;
      wait_to_claim();
      int* counter = static_cast<int*>(const_cast<void*>(p.scheduler.indices.data)) + p.scheduler.matrices + 1;
      // Each item ends with one claim, so the last leaves the counter at 0.
      return grid.clusters +
             tile::Warp::of_lane(tile::lane_index() == 0 ? sm90::take_ticket(counter, waves.items) : 0, 0);
    };

    AW_ROLLED
    for (int item = cluster(grid); item < waves.items; item = after(item)) {
      const Piece piece = piece_of(waves, item, grid.parts);
      const LiveTile tile = is_counted
                                ? tiles.at(piece.tile, grid.band)
                                : LiveTile{0, p.m(), banded_tile(piece.tile, grid.tiles_m, grid.tiles_n, grid.band)};
      const Work work = place(p, grid, piece, tile.index);
      if (work.parts == 0) continue;
      const bool is_ragged = p.scheduler.row_map == RowMap::ragged;
      const int base = is_ragged ? p.scheduler.indices.at<tile::GlobalMemory>(tile.batch) : 0;
      const int row = greater(lesser(base + work.segment.first, p.m() - grid.tokens), 0);
      for_each_pass(p, grid, tile, work.segment.first, [&](const Segment& own, bool shares_weights) {
        const Segment segment{is_ragged ? 0 : own.batch, own.matrix, base + own.first, base + own.end};
        function(Work{segment, row, work.column, work.parts, shares_weights});
      });
    }
  }

  /// The same where tiles follow the runs.
  template <class Function>
  static AW_DEVICE void for_each_in_runs(const Problem& p, const Grid& grid, Function function) {
    RunTiles<tile::GlobalMemory> tiles(p.scheduler, grid);
    AW_ROLLED
    for (int item = cluster(grid); tiles.seek(item); item += grid.clusters) {
      const auto tile = tiles.at(item);
      const Work work = place(p, grid, {0, 0, grid.parts}, tile.index);
      Segment own = tile.run;
      own.first += work.segment.first;
      own.end = lesser(own.first + grid.tokens, own.end);
      function(Work{own, greater(lesser(own.first, p.m() - grid.tokens), 0), work.column, work.parts, paired});
    }
  }

 private:
  struct Piece {
    int tile, first_part, parts;
  };

  static AW_DEVICE Piece piece_of(const Waves& waves, int item, int parts) {
    if (item < waves.whole || waves.pieces == 1) return {item, 0, parts};
    const int first_part = (item - waves.whole) % waves.pieces * waves.piece_parts;
    return {waves.whole + (item - waves.whole) / waves.pieces, first_part,
            lesser(waves.piece_parts, parts - first_part)};
  }

  /// Its segment has only the tile's first row.
  static AW_DEVICE Work place(const Problem& p, const Grid& grid, const Piece& piece, TileIndex index) {
    int column = (index.n * grid.parts + piece.first_part) * grid.part_columns;
    const int parts = live_parts(p, grid, column, piece.parts);
    // TMA is many times slower on rows outside a matrix, so a last tile moves back, and writes the same bits again.
    if (grid.moves_back) column = greater(lesser(column, p.epilogue.columns - parts * grid.part_columns), 0);
    const int row = index.m * rows(grid) + half() * grid.tokens;
    return {{0, 0, row, row}, greater(lesser(row, p.m() - grid.tokens), 0), column, parts, paired};
  }

  static AW_DEVICE int live_parts(const Problem& p, const Grid& grid, int column, int most) {
    return lesser(ceil_div(greater(p.epilogue.columns - column, 0), grid.part_columns), most);
  }

  /// One for each segment. A pair makes its passes together: a block with nothing left still fetches half of the
  /// other's weights.
  template <class Function>
  static AW_DEVICE void for_each_pass(const Problem& p, const Grid& grid, const LiveTile& tile, int row,
                                      Function function) {
    const int other_row = tile.index.m * rows(grid) + (1 - half()) * grid.tokens;
    const auto next = [&](int from, int tile_row) {
      const int end = lesser(tile_row + grid.tokens, tile.live_rows);
      return p.scheduler.next_segment<tile::GlobalMemory>(tile.batch, from, end, tile::Warp{});
    };
    for (int own_from = row, other_from = other_row;;) {
      Segment own = next(own_from, row);
      const Segment other = paired ? next(other_from, other_row) : Segment{};
      const bool own_idle = own.first >= own.end;
      const bool other_idle = other.first >= other.end;
      if (own_idle && other_idle) return;
      if (own_idle) own.matrix = other.matrix;
      own_from = own.end;
      other_from = other.end;
      function(own, paired && (other_idle || own.matrix == other.matrix));
    }
  }
};

}  // namespace anywarp::gemm
