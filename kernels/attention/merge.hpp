#pragma once

// The second launch, which merges the parts of tiles in a fixed order. An item is four columns of a row.

#include "kernels/attention/results.hpp"
#include "kernels/attention/units.hpp"

namespace anywarp::attention {

struct Merge {
  static constexpr int block_items = 128;

  struct NoWait {
    AW_SHARED_CODE void operator()() const {}
  };

  static AW_SHARED_CODE int blocks_a_tile(const Arguments& a) {
    const Problem& p = a.problem;
    // Most workers of a mixed batch leave a decode's few rows, so blocks for more than the mean would only idle.
    const int tokens = a.schedule.workers > 0 ? ceil_div(p.tokens, p.sequences) : +p.expected_tokens;
    const int blocks = ceil_div(lesser<int>(a.schedule.tile_rows, tokens * p.group) * (p.value_size / 4), +block_items);
    return a.schedule.workers > 0 ? lesser(blocks, 16) : blocks;
  }
  static i64 blocks(const Arguments& a) {
    return (a.schedule.workers > 0 ? a.schedule.workers : i64{a.schedule.tiles} * a.problem.kv_heads) *
           blocks_a_tile(a);
  }

  /// By every thread of a block, which takes every `step`th item from `first`. The workspace is read after `wait()`.
  template <class Memory, class Warp, class Wait = NoWait>
  static AW_SHARED_CODE void run(const Arguments& a, int block, int first, int step, Wait wait = {}) {
    const Problem& p = a.problem;
    const int tile_blocks = blocks_a_tile(a);
    const Unit unit = first_part<Memory, Warp>(a, block / tile_blocks, wait);
    const int row_items = p.value_size / 4;
    const int items = unit.parts > 1 ? unit.rows * row_items : 0;
    // One round, unless the tile has more rows than expected.
    AW_ROLLED
    for (int base = block % tile_blocks * block_items; base < items; base += tile_blocks * block_items) {
      for (int item = base + first; item < lesser(base + block_items, items); item += step)
        merge<Memory, 1, 8>(a, unit, item / row_items, item % row_items * 4, wait);
    }
    wait();
  }

  /// The tile that `worker` left, by one block that has registers for many items a thread. Values are 64 or more wide.
  template <class Memory>
  static AW_SHARED_CODE void run_alone(const Arguments& a, int worker, int thread, int threads) {
    constexpr int items = 8;
    const Unit unit = left_by<Memory>(a.schedule, worker);
    const int row_threads = a.problem.value_size / (4 * items);
    AW_ROLLED
    for (int row = thread / row_threads; row < unit.rows; row += threads / row_threads)
      merge<Memory, items, 4>(a, unit, row, thread % row_threads * 4, NoWait{});
  }

 private:
  template <class Memory, class Warp, class Wait>
  static AW_SHARED_CODE Unit first_part(const Arguments& a, int index, Wait wait) {
    const Problem& p = a.problem;
    const Schedule& s = a.schedule;
    if (s.workers == 0) {
      Cursor cursor;
      const int first = index / p.kv_heads * s.parts * p.kv_heads + index % p.kv_heads;
      return s.part_of(p, TileIndex::of<Memory, Warp>(a, first, cursor).template unit<Memory>(a), 0);
    }
    wait();
    return left_by<Memory>(s, index);
  }

  template <class Memory>
  static AW_SHARED_CODE Unit left_by(const Schedule& s, int worker) {
    const auto tile = Memory::template load<SplitTile::Tile>(&s.splits[worker].tile);
    const int rows = Memory::template load<int>(&s.splits[worker].rows);
    return {{0, tile.first_token}, tile.head, tile.first_row, rows, rows, tile.parts, s.partial_row_of(worker, true)};
  }

  /// `items` that are spread evenly over a row, with the loads of `batch` parts in flight.
  template <class Memory, int items, int batch, class Wait>
  static AW_SHARED_CODE void merge(const Arguments& a, const Unit& unit, int row, int column, Wait wait) {
    const Problem& p = a.problem;
    const int apart = p.value_size / items;
    Partial<4 * items> total;
    wait();
    total.template merge_many<batch>(unit.parts, p.scoring.rate, [&](int part) {
      const float* floats = a.schedule.partial(p, unit, row, part);
      Partial<4 * items> own{Memory::template load<SoftmaxState>(floats)};
      AW_UNROLL
      for (int i = 0; i < items; ++i) own.set_chunk(i, Memory::template load<Chunk>(floats + 4 + column + i * apart));
      return own;
    });
    const RowTarget target = finish_row<Memory>(p, unit, row, total.state, column == 0);
    AW_UNROLL
    for (int i = 0; i < items; ++i)
      store_columns<Memory>(p, unit, row, target, column + i * apart, total.values + 4 * i);
  }
};

}  // namespace anywarp::attention
