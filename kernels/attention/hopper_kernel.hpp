#pragma once

// Persistent blocks. A producer warpgroup finds the units and fills rings of keys and values. Each consumer warpgroup
// takes 64 rows, and works out one block's softmax while the matrix unit adds the values of the block before. Two
// consumers also take turns at that unit.

#include "kernels/attention/hopper_loads.hpp"
#include "kernels/attention/softmax.hpp"
#include "presets.hpp"

namespace anywarp::attention {

struct HopperArguments {
  Arguments common;
  int units;
  int blocks;
};

template <class T, int preset, int head>
class HopperKernel {
  static constexpr AttentionTile config = presets::attention_native[preset];
  using Loads = HopperLoads<head>;
  static constexpr int rows = config.rows, keys = Loads::keys, consumers = rows / 64, stages = 3;
  static_assert(config.keys == keys && config.warps == 4 * consumers);
  using Roles = sm90::Roles<consumers, /*hands_over=*/consumers == 2, /*producer_warps=*/4, /*producer_registers=*/88>;
  using Record = tile::SharedRecord<Unit>;

  static constexpr int tile_bytes = 2 * keys * head, value_base = stages * tile_bytes, query_base = 2 * value_base;
  static constexpr int record_base = query_base + 2 * rows * head, ring_base = record_base + 2 * Record::bytes;

  struct Rings {
    sm90::Ring<stages> keys{ring_base};
    sm90::Ring<stages> values{ring_base + sm90::Ring<stages>::shared_bytes};
    sm90::Ring<2> units{ring_base + 2 * sm90::Ring<stages>::shared_bytes};
    sm90::Ring<1> queries{ring_base + 2 * sm90::Ring<stages>::shared_bytes + sm90::Ring<2>::shared_bytes};

    AW_DEVICE Record record() const { return {record_base + units.stage() * Record::bytes}; }
  };

 public:
  static constexpr int threads = Roles::threads, blocks_per_multiprocessor = 1;
  static constexpr int shared_bytes = ring_base + sm90::Ring<2 * stages + 3>::shared_bytes;

  static AW_DEVICE void run(const HopperArguments& arguments) {
    Rings rings;
    if (simt::thread_index() == 0) {
      rings.keys.init(config.warps, sm90::warpgroup_threads);
      rings.values.init(config.warps, sm90::warpgroup_threads);
      rings.queries.init(config.warps, sm90::warpgroup_threads);
      rings.units.init(config.warps);
    }
    simt::barrier();
    sm90::let_next_kernel_start();
    const int warpgroup = sm90::warpgroup_index();
    if (warpgroup == consumers) {
      Roles::become_producer();
      sm90::wait_for_earlier_kernels();
      produce(arguments, rings);
    } else {
      Roles::become_consumer();
      sm90::wait_for_earlier_kernels();
      consume(arguments.common, rings, warpgroup);
    }
  }

 private:
  /// A unit of no rows ends the block.
  static AW_DEVICE void announce(Rings& rings, const Unit& unit) {
    if (simt::thread_index() % sm90::warpgroup_threads == 0) {
      const sm90::Barrier filled = rings.units.wait_free();
      rings.record().store(unit);
      filled.arrive();
    }
    __syncwarp();
    rings.units.advance();
  }

  template <class Ring, class Copy>
  static AW_DEVICE void fill(Ring& ring, Copy copy) {
    const sm90::Barrier filled = ring.wait_free();
    copy(ring.stage());
    filled.arrive_after_copies();
    ring.advance();
  }

  static AW_DEVICE void produce(const HopperArguments& arguments, Rings& rings) {
    const Problem& p = arguments.common.problem;
    // Units come longest first, so each round deals them in the opposite order to the last.
    for (int first = 0, own = simt::block_index(); own < arguments.units - first;
         first += arguments.blocks, own = arguments.blocks - 1 - own) {
      const Unit unit = arguments.common.schedule.unit<tile::GlobalMemory, tile::Warp>(p, first + own);
      if (unit.rows == 0) continue;
      announce(rings, unit);
      if (unit.first_block < unit.end_block) load_unit(p, rings, unit);
    }
    announce(rings, Unit{});
    // Its copies may not outlive the thread.
    sm90::wait_for_copies();
  }

  static AW_DEVICE void load_unit(const Problem& p, Rings& rings, const Unit& unit) {
    int page = Loads::page(p, unit, unit.block(unit.first_block, keys));
    AW_ROLLED
    for (int index = unit.first_block; index < unit.end_block; ++index) {
      const Loads loads(p, unit, unit.block(index, keys), page);
      page = Loads::page(p, unit, unit.block(lesser(index + 1, unit.end_block - 1), keys));
      fill(rings.keys, [&](int stage) { loads.copy_keys(stage * tile_bytes); });
      // After the keys, since the last unit may still be reading its own queries.
      if (index == unit.first_block)
        fill(rings.queries, [&](int /*only*/) { Loads::template copy_queries<rows>(p, unit, query_base); });
      fill(rings.values, [&](int stage) { loads.copy_values(value_base + stage * tile_bytes); });
    }
  }

  static AW_DEVICE void consume(const Arguments& a, Rings& rings, int warpgroup) {
    if (warpgroup == 1) Consumer::pass_turn(warpgroup);
    for (;; rings.units.advance()) {
      rings.units.wait_filled();
      if (uniform(rings.record().load().rows) == 0) return;
      Consumer(a.problem, rings, warpgroup).attend(a);
      rings.units.release(rings.units.stage());
    }
  }

  /// Lets the compiler see that a whole warp takes the same branch.
  static AW_DEVICE int uniform(int value) { return tile::Warp::of_lane(value, 0); }

  /// One warpgroup's work on one unit.
  class Consumer {
   public:
    AW_DEVICE Consumer(const Problem& p, Rings& rings, int warpgroup)
        : p_(p), rings_(rings), warpgroup_(warpgroup), softmax_(16 * tile::warp_index()) {}

    AW_DEVICE void attend(const Arguments& a) {
      const Unit unit = rings_.record().load();
      int index = uniform(unit.first_block);
      const int end = uniform(unit.end_block);
      // The values of the blocks before this one run along the tokens.
      const int by_element = p_.values_run_along_tokens ? uniform(unit.cached_blocks) : 0;
      if (index < end) {
        rings_.queries.wait_filled();
        rings_.keys.wait_filled();
        multiply_keys();
        sm90::wait_products<0>();
        weigh(index, end, is_masked(index));
        take_weights();
        for (; index + 1 < end && index < by_element; ++index) step<true>(index + 1, end);
        for (; index + 1 < end; ++index) step<false>(index + 1, end);
        index < by_element ? add_last_values<true>() : add_last_values<false>();
      }
      softmax_.total_lanes();
      softmax_.template store<T>(a, rings_.record().load(), output_, Rows::unlift);
    }

    static AW_DEVICE void pass_turn(int warpgroup) {
      if constexpr (consumers == 2) sm90::arrive_at(2 - warpgroup, 2 * sm90::warpgroup_threads);
    }

   private:
    using Rows = Softmax<T, 1>;
    template <int columns>
    using Sums = tile::Sums<tile::Atom, 1, columns / 8>;

    /// A warp's atoms side by side are laid out as a warpgroup product's sums are.
    template <class Atoms>
    static AW_DEVICE auto& flat(Atoms& sums) {
      return reinterpret_cast<float(&)[Atoms::registers]>(sums.atom);
    }

    AW_DEVICE void wait_turn() const {
      if constexpr (consumers == 2) sm90::wait_at(1 + warpgroup_, 2 * sm90::warpgroup_threads);
    }

    AW_DEVICE bool is_masked(int index) const {
      const Unit unit = rings_.record().load();
      return unit.needs_mask(unit.block(index, keys), keys);
    }

    /// Block `index`'s keys, and the values of the block before it.
    template <bool by_element>
    AW_DEVICE void step(int index, int end) {
      const bool masked = is_masked(index);
      rings_.keys.wait_filled();
      wait_turn();
      multiply_keys();
      rings_.values.wait_filled();
      multiply_values<by_element>();
      pass_turn(warpgroup_);
      sm90::wait_products<1>();
      weigh(index, end, masked);
      finish_values();
      softmax_.shrink(output_);
      take_weights();
    }

    template <bool by_element>
    AW_DEVICE void add_last_values() {
      rings_.values.wait_filled();
      multiply_values<by_element>();
      finish_values();
    }

    AW_DEVICE void multiply_keys() {
      const auto q = sm90::SharedOperand::at(query_base + warpgroup_ * 64 * sm90::box_row_bytes);
      const auto k = sm90::SharedOperand::at(rings_.keys.stage() * tile_bytes);
      sm90::pin(flat(scores_));
      sm90::begin_products();
      AW_UNROLL
      for (int d = 0; d < head; d += 16) {
        sm90::multiply<T>(flat(scores_), q.advanced(d / 64 * rows * sm90::box_row_bytes + d % 64 * 2),
                          k.advanced(d / 64 * Loads::vector_box_bytes + d % 64 * 2), d > 0);
      }
      sm90::commit_products();
    }

    template <bool by_element>
    AW_DEVICE void multiply_values() {
      const int tile = value_base + rings_.values.stage() * tile_bytes;
      const auto v = by_element ? sm90::SharedOperand::at(tile)
                                : sm90::SharedOperand::transposed_at(tile, Loads::vector_box_bytes);
      sm90::pin(flat(output_));
      sm90::begin_products();
      AW_UNROLL
      for (int key = 0; key < keys; key += 16) {
        if constexpr (by_element) {
          sm90::multiply<T>(flat(output_), weights_[key / 16],
                            v.advanced(key / 64 * Loads::element_box_bytes + key % 64 * 2));
        } else {
          sm90::multiply_transposed<T>(flat(output_), weights_[key / 16], v.advanced(key * sm90::box_row_bytes));
        }
      }
      sm90::commit_products();
    }

    AW_DEVICE void weigh(int index, int end, bool masked) {
      sm90::pin(flat(scores_));
      rings_.keys.release(rings_.keys.stage());
      rings_.keys.advance();
      if (index + 1 == end) {
        rings_.queries.release(0);
        rings_.queries.advance();
      }
      softmax_.score(p_, rings_.record(), index, keys, masked, 0, scores_);
      // Left alone, ptxas moves the wait for the values above this, and nothing overlaps.
      simt::keep_in_place(index, [&] { softmax_.absorb(scores_, p_.scoring.rate()); });
      sm90::pin(flat(scores_));
    }

    AW_DEVICE void finish_values() {
      sm90::wait_products<0>();
      sm90::pin(flat(output_));
      rings_.values.release(rings_.values.stage());
      rings_.values.advance();
    }

    AW_DEVICE void take_weights() {
      AW_UNROLL
      for (int step = 0; step < keys / 16; ++step) {
        AW_UNROLL
        for (int r = 0; r < 4; ++r)
          weights_[step][r] = narrow_pair<T>(flat(scores_)[8 * step + 2 * r], flat(scores_)[8 * step + 2 * r + 1]);
        sm90::pin(weights_[step]);
      }
    }

    const Problem& p_;
    Rings& rings_;
    int warpgroup_;
    Rows softmax_;
    Sums<keys> scores_;
    Sums<head> output_;
    u32 weights_[keys / 16][4] = {};
  };
};

struct HopperMergeKernel {
  static constexpr int threads = Merge::block_items, blocks_per_multiprocessor = 4, shared_bytes = 0;

  static AW_DEVICE void run(const Arguments& a) {
    sm90::let_next_kernel_start();
    sm90::wait_for_earlier_kernels();
    Merge::run<tile::GlobalMemory, tile::Warp>(a, simt::block_index(), simt::thread_index(), threads);
  }
};

}  // namespace anywarp::attention
