#pragma once

// The second launch, which merges the parts of tiles in a fixed order. An item is four columns of a row. One thread
// takes 0.1 µs for each part, so an item's many parts go several *ways*, to lanes that then merge their results.

#include "kernels/attention/results.hpp"
#include "kernels/attention/units.hpp"

namespace anywarp::attention {

class Merge {
 public:
  static constexpr int block_items = 128;

  struct NoWait {
    AW_SHARED_CODE void operator()() const {}
  };

  /// For warps of `lanes`.
  Merge(const Arguments& a, int lanes) : a_(a), row_items_(a.problem.value_size / 4) {
    const Problem& p = a.problem;
    const Schedule& s = a.schedule;
    // Most workers of a mixed batch leave a decode's few rows, so blocks for more than the mean would only idle.
    const int tokens = s.workers > 0 ? ceil_div(p.tokens, p.sequences) : +p.expected_tokens;
    const int for_rows = ceil_div(lesser<int>(s.tile_rows, tokens * p.group) * row_items_, +block_items);
    tile_blocks_ = s.workers > 0 ? lesser(for_rows, 16) : for_rows;
    // Where all tiles are split alike, each has the blocks for its further ways, as long as those do not fill a card.
    while (ways_ < 1 << log_ways_for(s.parts, lanes) && 2 * blocks() <= 256) {
      ways_ *= 2;
      tile_blocks_ = for_rows * ways_;
    }
  }

  i64 blocks() const {
    const Schedule& s = a_.schedule;
    return (s.workers > 0 ? s.workers : i64{s.tiles} * a_.problem.kv_heads) * tile_blocks_;
  }

  /// By every thread of a block, which takes every `step`th slot from `first`: an item's way. The workspace is read
  /// after `wait()`.
  template <class Memory, class Warp, class Wait = NoWait>
  AW_SHARED_CODE void run(int block, int first, int step, Wait wait = {}) const {
    const Problem& p = a_.problem;
    const Share share = share_of<Memory, Warp>(block, wait);
    const int items = share.unit.parts > 1 ? share.unit.rows * row_items_ : 0;
    const int warp_items = Warp::lanes >> share.log_ways;
    const int way = (Warp::lane() << share.log_ways) / Warp::lanes;
    const int slots = ((items << share.log_ways) + Warp::lanes - 1) & -Warp::lanes;
    // One round, unless the tile has more rows than expected.
    AW_ROLLED
    for (int base = share.block * block_items; base < slots; base += share.blocks * block_items) {
      for (int slot = base + first; slot < lesser(base + block_items, slots); slot += step) {
        const int item = slot / Warp::lanes * warp_items + (Warp::lane() & (warp_items - 1));
        const int row = lesser(item, items - 1) / row_items_;
        const int column = lesser(item, items - 1) % row_items_ * 4;
        wait();
        Partial<4> total = total_of<Memory, 1>(a_, share.unit, row, column, way, share.log_ways);
        AW_ROLLED
        for (int apart = warp_items; apart < Warp::lanes; apart *= 2)
          total.merge<1>(1, p.scoring.rate, [&](int /*only*/) { return total.of_lane<Warp>(Warp::lane() ^ apart); });
        if (way == 0 && item < items) store<Memory, 1>(p, share.unit, row, column, total);
      }
    }
    wait();
  }

  /// The tile that `worker` left, by one block that has registers for many items a thread. Values are 64 or more wide.
  template <class Memory>
  static AW_SHARED_CODE void run_alone(const Arguments& a, int worker, int thread, int threads) {
    constexpr int items = 8;
    const Unit unit = left_by<Memory>(a.schedule, worker);
    const int row_threads = a.problem.value_size / (4 * items);
    const int column = thread % row_threads * 4;
    AW_ROLLED
    for (int row = thread / row_threads; row < unit.rows; row += threads / row_threads)
      store<Memory, items>(a.problem, unit, row, column, total_of<Memory, items>(a, unit, row, column, 0, 0));
  }

 private:
  static constexpr int batch = 4;      // The parts whose loads are in flight together.
  static constexpr int most_ways = 8;  // More would read too little of each part at once.

  /// What one of the `blocks` that merge a tile needs.
  struct Share {
    Unit unit;  // The tile's first part.
    int log_ways;
    int block, blocks;
  };

  /// Enough ways for one batch each, up to `most`.
  static AW_SHARED_CODE int log_ways_for(int parts, int most) {
    int log = 0;
    AW_UNROLL
    for (int ways = 1; ways < most_ways; ways *= 2) log += parts > batch * ways && 2 * ways <= most ? 1 : 0;
    return log;
  }

  template <class Memory, class Warp, class Wait>
  AW_SHARED_CODE Share share_of(int block, Wait wait) const {
    const Problem& p = a_.problem;
    const Schedule& s = a_.schedule;
    const int index = block / tile_blocks_;
    if (s.workers == 0) {
      Cursor cursor;
      const int first = index / p.kv_heads * s.parts * p.kv_heads + index % p.kv_heads;
      const Unit unit = s.part_of(p, TileIndex::of<Memory, Warp>(a_, first, cursor).template unit<Memory>(a_), 0);
      return {unit, log_ways_for(unit.parts, ways_), block % tile_blocks_, tile_blocks_};
    }
    // A worker whose whole stretch lies within one tile leaves none, so its blocks serve that tile's further ways.
    wait();
    const int back = lesser(Warp::lane(), lesser(index, most_ways - 1));
    const int parts = Memory::template load<int>(&s.splits[index - back].tile.parts);
    const int later = Warp::least(parts > 1 && back < 1 << log_ways_for(parts, Warp::lanes) ? back : +most_ways);
    if (later == most_ways) return {};
    const Unit unit = left_by<Memory>(s, index - later);
    const int log_ways = log_ways_for(unit.parts, Warp::lanes);
    return {unit, log_ways, later * tile_blocks_ + block % tile_blocks_, tile_blocks_ << log_ways};
  }

  template <class Memory>
  static AW_SHARED_CODE Unit left_by(const Schedule& s, int worker) {
    const auto tile = Memory::template load<SplitTile::Tile>(&s.splits[worker].tile);
    const int rows = Memory::template load<int>(&s.splits[worker].rows);
    return {{0, tile.first_token}, tile.head, tile.first_row, rows, rows, tile.parts, s.partial_row_of(worker, true)};
  }

  /// One way's parts of `items` that are spread evenly over a row.
  template <class Memory, int items>
  static AW_SHARED_CODE Partial<4 * items> total_of(const Arguments& a, const Unit& unit, int row, int column, int way,
                                                    int log_ways) {
    const Problem& p = a.problem;
    const int apart = p.value_size / items;
    Partial<4 * items> total;
    total.template merge_many<batch>(((unit.parts - 1 - way) >> log_ways) + 1, p.scoring.rate, [&](int turn) {
      const float* floats = a.schedule.partial(p, unit, row, (turn << log_ways) + way);
      Partial<4 * items> own{Memory::template load<SoftmaxState>(floats)};
      AW_UNROLL
      for (int i = 0; i < items; ++i) own.set_chunk(i, Memory::template load<Chunk>(floats + 4 + column + i * apart));
      return own;
    });
    return total;
  }

  template <class Memory, int items>
  static AW_SHARED_CODE void store(const Problem& p, const Unit& unit, int row, int column,
                                   const Partial<4 * items>& total) {
    const int apart = p.value_size / items;
    const RowTarget target = finish_row<Memory>(p, unit, row, total.state, column == 0);
    AW_UNROLL
    for (int i = 0; i < items; ++i)
      store_columns<Memory>(p, unit, row, target, column + i * apart, total.values + 4 * i);
  }

  Arguments a_;
  Divisor row_items_, tile_blocks_ = 1;
  int ways_ = 1;  // The most that the grid has blocks for, where nothing is dealt out.
};

}  // namespace anywarp::attention
