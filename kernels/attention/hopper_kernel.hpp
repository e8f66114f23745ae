#pragma once

// Persistent blocks. Of three producer warps one finds the units, and two fill rings of keys and of values. Each
// consumer warpgroup holds 64 queries in registers, and works out a block's softmax while the other has its turn at
// the matrix unit.

#include "kernels/attention/bad_lengths.hpp"
#include "kernels/attention/hopper_loads.hpp"
#include "kernels/attention/hopper_rows.hpp"
#include "presets.hpp"

namespace anywarp::attention {

struct HopperArguments {
  VectorMaps keys, values;
  Arguments common;
  int units;
  int blocks;
  bool reads_keys_once;
  bool paired;           // See PairMerge.
  bool permuted_values;  // See HopperTile.
};

template <class T, int preset, int head>
class HopperKernel {
  static constexpr AttentionTile config = presets::attention_native[preset];
  using Tile = HopperTile<head>;
  static constexpr int rows = config.rows, keys = Tile::keys, consumers = rows / 64, stages = 3, records = 4;
  static_assert(config.keys == keys && config.warps == 4 * consumers);
  using Roles = sm90::Roles<consumers, /*hands_over=*/consumers == 2, /*producer_warps=*/3, /*producer_registers=*/56>;
  using Record = tile::SharedRecord<Unit>;
  using OwnRows = WarpRows<T, head>;
  using Pair = PairMerge<head, config.warps>;
  using TileRing = sm90::Ring<stages>;

  static constexpr int value_base = stages * Tile::bytes, rows_base = 2 * value_base;
  static constexpr int merge_base = rows_base + config.warps * OwnRows::bytes,
                       record_base = merge_base + Pair::shared_bytes;
  // Beside each stage of keys, whether its block needs a mask.
  static constexpr int note_base = record_base + records * Record::bytes, edge_barrier = note_base + 16 * stages;
  // Beside each record, whether its unit met a page that the cache lacks.
  static constexpr int flag_base = edge_barrier + 16, ring_base = flag_base + 4 * records;

  struct Rings {
    TileRing keys{ring_base};
    TileRing values{ring_base + TileRing::shared_bytes};
    sm90::Ring<records> units{ring_base + 2 * TileRing::shared_bytes};

    AW_DEVICE Record record() const { return {record_base + units.stage() * Record::bytes}; }
    AW_DEVICE int lacks_page() const { return flag_base + 4 * units.stage(); }
    AW_DEVICE int note() const { return note_base + 16 * keys.stage(); }
  };

 public:
  static constexpr int threads = Roles::threads, blocks_per_multiprocessor = 1;
  static constexpr int shared_bytes = ring_base + sm90::Ring<2 * stages + records>::shared_bytes;

  static AW_DEVICE void run(const HopperArguments& arguments) {
    Rings rings;
    const int warp = uniform(tile::warp_index());
    if (simt::thread_index() == 0) {
      edge_landed().init(1);
      if (arguments.paired) Pair(rows_base, merge_base).init();
      rings.keys.init(config.warps);
      rings.values.init(config.warps);
      rings.units.init(config.warps + 2);
    }
    if (warp == config.warps) prefetch(arguments);
    simt::barrier();
    if (arguments.paired) sm90::cluster_barrier();
    sm90::wait_for_earlier_kernels();
    // Only now, so that the merge may read the lengths before it waits.
    sm90::let_next_kernel_start();
    if (warp < config.warps) {
      Roles::become_consumer();
      Consumer(arguments, rings, warp / 4).consume();
    } else {
      Roles::become_producer();
      if (warp == config.warps) find_units(arguments, rings);
      if (warp == config.warps + 1) produce</*values=*/false>(arguments, rings);
      if (warp == config.warps + 2) produce</*values=*/true>(arguments, rings);
    }
  }

 private:
  static AW_DEVICE sm90::Barrier edge_landed() { return {ptx::shared_address(edge_barrier)}; }

  /// While the earlier kernels end: the start of the chain of loads that leads to the first keys.
  static AW_DEVICE void prefetch(const HopperArguments& arguments) {
    const Problem& p = arguments.common.problem;
    const Schedule& schedule = arguments.common.schedule;
    const int sequence = lesser(simt::block_index() / p.kv_heads / schedule.parts, p.sequences - 1);
    sm90::prefetch_line(address_of(p.seq_len, sequence));
    if (p.has_new_keys) {
      sm90::prefetch_map(arguments.keys.fresh);
      sm90::prefetch_map(arguments.values.fresh);
    }
    if (p.encoder || p.capacity() == 0) return;
    sm90::prefetch_line(address_of(p.q_start, sequence));
    sm90::prefetch_line(address_of(p.ctx_len, sequence));
    sm90::prefetch_line(p.block_table.at(0, sequence, lesser(16 * tile::lane_index(), p.table_width - 1)));
    sm90::prefetch_map(arguments.keys.cached);
    sm90::prefetch_map(arguments.values.cached);
  }

  /// A unit of no rows ends the block.
  static AW_DEVICE void announce(Rings& rings, const Unit& unit) {
    if (tile::lane_index() == 0) {
      const sm90::Barrier filled = rings.units.wait_free();
      rings.record().store(unit);
      filled.arrive();
    }
    __syncwarp();
    rings.units.advance();
  }

  static AW_DEVICE void find_units(const HopperArguments& arguments, Rings& rings) {
    const Problem& p = arguments.common.problem;
    const int block = simt::block_index();
    // A pair's parts of one unit lie a round of the heads apart.
    int own = arguments.paired ? block / 2 + (block / 2 / p.kv_heads + block % 2) * p.kv_heads : block;
    // Units come longest first, so each round deals them in the opposite order to the last.
    for (int first = 0; own < arguments.units - first; first += arguments.blocks, own = arguments.blocks - 1 - own) {
      const Unit unit = arguments.common.schedule.unit<tile::GlobalMemory, tile::Warp>(p, first + own);
      if (unit.rows > 0) {
        announce(rings, unit);
      } else {
        mark_bad_lengths<tile::GlobalMemory>(arguments.common, first + own, tile::lane_index(), tile::lanes);
      }
    }
    announce(rings, Unit{});
  }

  template <bool values>
  static AW_DEVICE void produce(const HopperArguments& arguments, Rings& rings) {
    using Copy = BlockCopy<head, values>;
    const Problem& p = arguments.common.problem;
    TileRing& ring = values ? rings.values : rings.keys;
    const auto policy = sm90::CachePolicy::of(arguments.reads_keys_once);
    u32 edges = 0;
    for (;; rings.units.advance()) {
      rings.units.wait_filled();
      const Unit whole = rings.record().load();
      if (whole.rows == 0) return;
      int next_page = whole.live_rows > 0 ? Copy::page(p, whole, whole.block(whole.first_block, keys)) : 0;
      bool lacks_page = false;
      AW_ROLLED
      for (int index = whole.first_block; index < whole.end_block; ++index, ring.advance()) {
        const Unit unit = rings.record().load();  // Again, since a producer has few registers.
        const int page = next_page;
        next_page = Copy::page(p, unit, unit.block(lesser(index + 1, unit.end_block - 1), keys));
        const KeyBlock block = unit.block(index, keys);
        const Copy copy(p, block);
        const int tile = (values ? value_base : 0) + ring.stage() * Tile::bytes;
        const sm90::Barrier filled = ring.wait_free();
        const bool is_edge = values && copy.has_partial_group();
        const sm90::Barrier landed = is_edge ? edge_landed() : filled;
        copy.start(p, unit, values ? arguments.values : arguments.keys, page, tile, landed, policy);
        if (values && !copy.is_whole()) {
          copy.zero_dead_groups(tile);
          sm90::publish_shared_writes();
        }
        if (!values) lacks_page |= simt::any_lane(Copy::lacks(p, unit, block, page));
        __syncwarp();
        if (tile::lane_index() == 0) {
          if (!values) simt::store_shared(rings.note(), unit.needs_mask(block, keys) ? 1 : 0);
          if (!values) simt::store_shared(rings.lacks_page(), lacks_page ? 1 : 0);
          landed.arrive_expecting(copy.bytes());
        }
        if (!is_edge) continue;
        landed.wait(edges++ % 2);
        copy.zero_within_groups(tile);
        sm90::publish_shared_writes();
        __syncwarp();
        if (tile::lane_index() == 0) filled.arrive();
      }
      rings.units.release(rings.units.stage());
    }
  }

  class Consumer {
   public:
    AW_DEVICE Consumer(const HopperArguments& arguments, Rings& rings, int warpgroup)
        : arguments_(arguments),
          p_(arguments.common.problem),
          rings_(rings),
          warpgroup_(warpgroup),
          softmax_(OwnRows::first_row()) {}

    AW_DEVICE void consume() {
      if (warpgroup_ == 1) pass_turn();
      fetch_queries(0);
      own_rows().take_queries(queries_);
      while (uniform(rings_.record().load().rows) > 0) {
        attend();
        softmax_.total_lanes(p_.scoring.rate);
        // Outside the loop, where the compiler would lose sight of what is uniform.
        if (consumers == 2 && arguments_.paired) return finish_pair();
        // The next unit's, whose room this one's results now need.
        own_rows().take_queries(queries_);
        store(rings_.record().load());
        rings_.units.release(rings_.units.stage());
        rings_.units.advance();
      }
    }

   private:
    // The weights of these are replaced while the values of the others are still being added.
    static constexpr int early_groups = 3;
    using Rows = Softmax<T, 1, /*f16_lift=*/9>;
    template <int columns>
    using Sums = tile::Sums<tile::Atom, 1, columns / 8>;

    AW_DEVICE void wait_turn() const {
      if constexpr (consumers == 2) sm90::wait_at(1 + warpgroup_, 2 * sm90::warpgroup_threads);
    }
    AW_DEVICE void pass_turn() const {
      if constexpr (consumers == 2) sm90::arrive_at(2 - warpgroup_, 2 * sm90::warpgroup_threads);
    }

    static AW_DEVICE OwnRows own_rows() { return OwnRows(rows_base); }

    /// Of the unit `ahead` of this one.
    AW_DEVICE void fetch_queries(int ahead) const {
      Rings rings = rings_;
      rings.units.advance(ahead);
      rings.units.wait_filled();
      own_rows().fetch_queries(p_, rings.record().load());
    }

    AW_DEVICE void attend() {
      const Unit unit = rings_.record().load();
      int index = uniform(unit.first_block);
      const int end = uniform(unit.end_block);
      const bool has_keys = index < end;
      split_blocks_ = p_.values_run_along_tokens ? uniform(unit.cached_blocks) : 0;
      softmax_ = Rows(OwnRows::first_row());
      output_ = {};
      if (arguments_.paired && uniform(unit.parts) == 2) Pair(rows_base, merge_base).make_room();
      if (!has_keys) {
        fetch_queries(1);
      } else {
        rings_.keys.wait_filled();
        multiply_keys(index);
        fetch_queries(1);
        sm90::wait_products<0>();
        finish_keys(index);
        confirm</*is_first=*/true>();
        const bool starts_split = index < split_blocks_;
        for (; index + 1 < end && index < split_blocks_; ++index) step<true>(index + 1);
        if (index < split_blocks_) {
          add_last_values<true>();
          if (arguments_.permuted_values) Tile::unpermute(output_);
        } else {
          if (starts_split && arguments_.permuted_values) Tile::unpermute(output_);
          for (; index + 1 < end; ++index) step<false>(index + 1);
          add_last_values<false>();
        }
        if (simt::load_shared<int>(rings_.lacks_page()) != 0) softmax_.poison();
      }
    }

    AW_DEVICE void finish_pair() {
      Unit unit = rings_.record().load();
      if (uniform(unit.parts) == 2 && !Pair(rows_base, merge_base).merge(softmax_, output_, p_.scoring.rate)) return;
      unit.parts = 1;
      store(unit);
    }

    AW_DEVICE void store(const Unit& unit) {
      const Arguments& a = arguments_.common;
      if (uniform(unit.rows - OwnRows::first_row()) <= 0) return;
      if (uniform(unit.parts) > 1) return store_part(unit);
      own_rows().store(unit, output_,
                       {softmax_.target_of(a, unit, 0, Rows::unlift), softmax_.target_of(a, unit, 1, Rows::unlift)});
    }

    AW_DEVICE void store_part(const Unit& unit) {
      AW_UNROLL
      for (int held = 0; held < 2; ++held) {
        if (OwnRows::first_row() + output_.row(held) >= unit.rows) continue;
        const RowTarget target = softmax_.target_of(arguments_.common, unit, held, Rows::unlift);
        output_.for_each_pair_in_row(held, [&](int col, float left, float right) {
          simt::store_global(target.address + 4 * col, FloatPair{left * target.factor, right * target.factor});
        });
      }
    }

    /// Block `index`'s keys, and the values of the block before it.
    template <bool split>
    AW_DEVICE void step(int index) {
      rings_.keys.wait_filled();
      wait_turn();
      multiply_keys(index);
      rings_.values.wait_filled();
      multiply_values<split>();
      pass_turn();
      sm90::wait_products<2>();
      finish_keys(index);
      sm90::wait_products<1>();
      // Left alone, ptxas moves the next wait above this, and nothing overlaps.
      simt::keep_in_place(index, [&] { softmax_.template guess<0, early_groups>(scores_, weights_, p_.scoring.rate); });
      finish_values();
      softmax_.template guess<early_groups, Tile::groups>(scores_, weights_, p_.scoring.rate);
      confirm</*is_first=*/false>();
    }

    template <bool split>
    AW_DEVICE void add_last_values() {
      rings_.values.wait_filled();
      multiply_values<split>();
      finish_values();
    }

    AW_DEVICE void multiply_keys(int index) {
      masked_ = simt::load_shared<int>(rings_.note()) != 0;
      sm90::pin(flat(scores_));
      sm90::begin_products();
      AW_UNROLL
      for (int d = 0; d < head; d += 16) {
        sm90::multiply<T>(flat(scores_), queries_[d / 16],
                          Tile::key_operand(rings_.keys.stage() * Tile::bytes, index < split_blocks_, d), d > 0);
      }
      sm90::commit_products();
    }

    template <bool split>
    AW_DEVICE void multiply_values() {
      sm90::pin(flat(output_));
      sm90::begin_products();
      AW_UNROLL
      for (int group = 0; group < Tile::groups; ++group) {
        const auto v = Tile::template value_operand<split>(value_base + rings_.values.stage() * Tile::bytes, group);
        if constexpr (split) {
          sm90::multiply<T>(flat(output_), weights_[group], v);
        } else {
          sm90::multiply_transposed<T>(flat(output_), weights_[group], v);
        }
        if (group + 1 == early_groups) sm90::commit_products();
      }
      sm90::commit_products();
    }

    AW_DEVICE void finish_keys(int index) {
      sm90::pin(flat(scores_));
      rings_.keys.release(rings_.keys.stage());
      rings_.keys.advance();
      softmax_.score(p_, rings_.record(), index, keys, masked_, 0, scores_);
    }

    template <bool is_first>
    AW_DEVICE void confirm() {
      softmax_.template confirm<is_first>(scores_, weights_, output_, p_.scoring.rate);
      AW_UNROLL
      for (auto& group : weights_) sm90::pin(group);
    }

    AW_DEVICE void finish_values() {
      sm90::wait_products<0>();
      sm90::pin(flat(output_));
      rings_.values.release(rings_.values.stage());
      rings_.values.advance();
    }

    const HopperArguments& arguments_;
    const Problem& p_;
    Rings& rings_;
    int warpgroup_;
    int split_blocks_ = 0;  // Those before it lie in the split layout.
    bool masked_ = false;
    Rows softmax_;
    Sums<keys> scores_;
    Sums<head> output_;
    u32 queries_[head / 16][4] = {};
    u32 weights_[keys / 16][4] = {};
  };
};

struct HopperMergeKernel {
  static constexpr int threads = Merge::block_items, blocks_per_multiprocessor = 8, shared_bytes = 0;

  static AW_DEVICE void run(const Arguments& a) {
    sm90::follows_only_the_last_kernel();
    sm90::let_next_kernel_start();
    Merge::run<tile::GlobalMemory, tile::Warp>(a, simt::block_index(), simt::thread_index(), threads,
                                               [] { sm90::wait_for_earlier_kernels(); });
  }
};

}  // namespace anywarp::attention
