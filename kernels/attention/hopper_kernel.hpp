#pragma once

// The wgmma kernel, with persistent blocks. Each consumer warpgroup has 64 queries, and works out a block's softmax
// while the other has its turn at the tensor cores.

#include "kernels/attention/hopper_producers.hpp"

namespace anywarp::attention {

/// The MMAs take halves of type T. Over an fp8 cache that is f16, whatever the call's own type.
template <class T, class Layout>
class HopperKernel {
  using Tile = typename Layout::Tile;
  using Pair = typename Layout::Pair;
  static constexpr int head = Layout::head, keys = Layout::keys, warps = Layout::warps, consumers = Layout::consumers;
  using Roles = sm90::Roles<consumers, /*hands_over=*/consumers == 2, /*producer_warps=*/4, /*producer_registers=*/56>;

 public:
  static constexpr int threads = Roles::threads, blocks_per_multiprocessor = 1, shared_bytes = Layout::shared_bytes;

  static AW_DEVICE void run(const HopperArguments& arguments) {
    const int warp = uniform(tile::warp_index());
    const bool paired = Layout::may_pair && arguments.paired;
    // In one straight line: sharing these out among the warps costs half a microsecond in jumps.
    if (simt::thread_index() == 0) {
      Layout::edge_landed().init(1);
      if (Layout::may_pair) pair().init();
      if (Layout::may_merge_late) Layout::Late::init();
      AW_UNROLL
      for (int i = 0; i < Layout::rings * Layout::stages; ++i)
        Layout::ring_of(/*values=*/i >= Layout::stages).init_stage(i % Layout::stages, warps, 1);
      Producers<Layout>::init(arguments);  // It publishes them all.
    }
    simt::barrier();
    if (paired) sm90::arrive_at_cluster();
    const auto wait = [&] {
      sm90::wait_for_earlier_kernels();
      // Only now, so that the merge may read the lengths before it waits.
      if (!has_idle_blocks(arguments)) sm90::let_next_kernel_start();
    };
    if (warp < warps) {
      Roles::become_consumer();
      if (paired) sm90::wait_for_cluster();
      wait();
      Consumer(arguments, warp / 4).consume();
      if constexpr (Layout::may_merge_late) Layout::Late::run(arguments.common);
    } else {
      Roles::become_producer();
      if (warp == warps + 3) prefetch(arguments);
      if constexpr (Layout::lean) {
        if (warp == warps + 3) Producers<Layout>::prefetch_queries(arguments);
      }
      wait();
      Producers<Layout>::run(arguments, warp - warps);
    }
  }

 private:
  static AW_DEVICE Pair pair() { return Pair(Layout::rows_base, Layout::merge_base); }

  /// Whether it may. The merge then starts only when those have left, or its blocks would crowd into the first few SMs.
  static AW_DEVICE bool has_idle_blocks(const HopperArguments& arguments) {
    return arguments.common.schedule.merge_cost > 0;
  }

  /// While the earlier kernels end: the start of the chain of loads that leads to the first keys.
  static AW_DEVICE void prefetch(const HopperArguments& arguments) {
    const Problem& p = arguments.common.problem;
    const Schedule& schedule = arguments.common.schedule;
    const int sequence = lesser(simt::block_index() / p.kv_heads / schedule.parts, p.sequences - 1);
    prefetch_lengths(p, schedule.workers > 0 ? 16 * tile::lane_index() : sequence);
    if (p.has_new_keys && !arguments.gathers) {
      sm90::prefetch_map(arguments.keys.fresh);
      sm90::prefetch_map(arguments.values.fresh);
    }
    if (p.encoder || p.capacity() == 0 || arguments.gathers) return;
    sm90::prefetch_line(p.block_table.at(0, sequence, lesser(16 * tile::lane_index(), p.table_width - 1)));
    sm90::prefetch_map(arguments.keys.cached);
    sm90::prefetch_map(arguments.values.cached);
  }

  class Consumer {
   public:
    AW_DEVICE Consumer(const HopperArguments& arguments, int warpgroup)
        : arguments_(arguments), p_(arguments.common.problem), warpgroup_(warpgroup), softmax_(first_row()) {}

    AW_DEVICE void consume() {
      if (warpgroup_ == 1) pass_turn();
      fetch_queries(0);
      take_queries();
      if (has_idle_blocks(arguments_)) sm90::let_next_kernel_start();
      while (uniform(units_.record().load().rows) > 0) {
        attend();
        softmax_.total_lanes(p_.scoring.rate);
        // Outside the loop, where the compiler would lose sight of what is uniform.
        if constexpr (Layout::may_pair) {
          if (arguments_.paired) return finish_pair();
        }
        // The next unit's. If they are held, this one's results now need their room.
        if (Layout::holds_queries) take_queries();
        store(units_.record().load());
        if (!Layout::holds_queries) take_queries();
        units_.release(units_.stage());
        units_.advance();
      }
    }

   private:
    // The probabilities of these are replaced while the values of the others are still being added.
    static constexpr int early_groups = (3 * Tile::groups + 4) / 8;
    static constexpr bool takes_turns = consumers == 2 && !Layout::is_mla;
    using Rows = Softmax<T, 1, /*f16_lift=*/9>;
    static constexpr bool may_owe = Layout::fp8 && Layout::plain;
    using RowFactors = typename Rows::template Owed<may_owe>;
    template <int columns>
    using Sums = tile::Sums<tile::Atom, 1, columns / 8>;
    using OwnRows =
        std::conditional_t<Layout::holds_queries, WarpRows<lesser(head, 128)>, SharedQueries<head, Layout::rows>>;

    AW_DEVICE void wait_turn() const {
      if constexpr (takes_turns) sm90::wait_at(1 + warpgroup_, 2 * sm90::warpgroup_threads);
    }
    AW_DEVICE void pass_turn() const {
      if constexpr (takes_turns) sm90::arrive_at(2 - warpgroup_, 2 * sm90::warpgroup_threads);
    }

    static AW_DEVICE int first_row() { return OwnRows::first_row(); }
    AW_DEVICE int first_column() const { return Layout::is_mla ? warpgroup_ * Layout::columns : 0; }
    AW_DEVICE OwnRows own_rows() const {
      if constexpr (Layout::holds_queries) {
        return OwnRows(Layout::rows_base);
      } else {
        return OwnRows(Layout::rows_base, warpgroup_);
      }
    }

    /// Of the unit `ahead` of this one.
    AW_DEVICE void fetch_queries(int ahead) const {
      typename Layout::UnitRing units = units_;
      units.advance(ahead);
      units.wait_filled();
      own_rows().fetch_queries(p_, units.record().load());
    }

    AW_DEVICE void take_queries() {
      sm90::wait_for_copies();
      __syncwarp();
      if constexpr (Layout::fp8) {
        factors_[0] = factors_[1] = 1;
        if (p_.half == DType::bf16)
          convert_queries<head>([&](int row, int chunk) { return own_rows().offset(row, chunk); }, factors_);
      }
      if constexpr (Layout::holds_queries) {
        own_rows().take_queries(queries_);
      } else {
        own_rows().publish();
      }
    }

    AW_DEVICE void attend() {
      const Unit unit = units_.record().load();
      int index = uniform(unit.first_block);
      const int end = uniform(unit.end_block);
      if (Layout::takes_split) split_blocks_ = p_.values_run_along_tokens ? uniform(unit.cached_blocks) : 0;
      softmax_ = Rows(first_row());
      output_ = {};
      if (Layout::may_pair && arguments_.paired && uniform(unit.parts) == 2) pair().make_room();
      if (index >= end) return fetch_queries(1);
      if constexpr (Layout::fp8) {
        const float scale = p_.k_scale.template at<tile::GlobalMemory>(unit.head);
        factors_[0] *= scale;
        factors_[1] *= scale;
      }
      keys_.wait_filled();
      multiply_keys(index);
      if (Layout::holds_queries) fetch_queries(1);
      sm90::wait_products<0>();
      confirm</*is_first=*/true>(finish_keys(index));
      if constexpr (Layout::takes_split) {
        const bool starts_split = index < split_blocks_;
        for (; index + 1 < end && index < split_blocks_; ++index) step<true>(index + 1);
        if (index < split_blocks_) {
          add_last_values<true>();
          if (arguments_.permuted_values) Tile::unpermute(output_);
        } else {
          if (starts_split && arguments_.permuted_values) Tile::unpermute(output_);
          finish_blocks(index, end);
        }
      } else {
        finish_blocks(index, end);
      }
      if (simt::load_shared<int>(units_.lacks_page()) != 0) softmax_.poison();
    }

    AW_DEVICE void finish_blocks(int index, int end) {
      for (; index + 1 < end; ++index) step<false>(index + 1);
      if (!Layout::holds_queries) fetch_queries(1);
      add_last_values<false>();
    }

    AW_DEVICE void finish_pair() {
      Unit unit = units_.record().load();
      if (uniform(unit.parts) == 2 && !pair().merge(softmax_, output_, p_.scoring.rate)) return;
      unit.parts = 1;
      store(unit);
    }

    AW_DEVICE void store(const Unit& unit) {
      if (uniform(unit.rows - first_row()) <= 0) return;
      const float factor = Rows::unlift * (Layout::fp8 ? p_.v_scale.template at<tile::GlobalMemory>(unit.head) : 1);
      const auto target = [&](int held) {
        return softmax_.target_of(arguments_.common, unit, held, factor, first_column());
      };
      if (uniform(unit.parts) > 1) {
        AW_UNROLL
        for (int held = 0; held < 2; ++held) {
          if (first_row() + output_.row(held) < unit.rows) store_part(held, target(held));
        }
        return;
      }
      const RowTarget targets[2] = {target(0), target(1)};
      if constexpr (Layout::fp8) {
        if (p_.half == DType::bf16) return store_rows<BF16>(unit, targets);
      }
      store_rows<T>(unit, targets);
    }

    AW_DEVICE void store_part(int held, const RowTarget& target) {
      output_.for_each_pair_in_row(held, [&](int col, float left, float right) {
        simt::store_global(target.address + 4 * col, FloatPair{left * target.factor, right * target.factor});
      });
    }

    template <class Out>
    AW_DEVICE void store_rows(const Unit& unit, const RowTarget (&targets)[2]) {
      if constexpr (!Layout::lean)
        softmax_.template apply_gate<Out, /*in_pairs=*/true>(p_, unit, first_column(), output_);
      if constexpr (Layout::holds_queries) {
        own_rows().template store<Out>(unit, output_, targets);
      } else {
        AW_UNROLL
        for (int held = 0; held < 2; ++held) {
          const bool is_written = first_row() + output_.row(held) < unit.rows;
          tile::for_each_chunk_in_row<Out>(output_, held, targets[held].factor, [&](int col, const Chunk& halves) {
            if (is_written)
              simt::store_global(targets[held].address + 2 * col, targets[held].padding ? Chunk{} : halves);
          });
        }
      }
    }

    /// Block `index`'s keys, and the values of the block before it.
    template <bool split>
    AW_DEVICE void step(int index) {
      keys_.wait_filled();
      wait_turn();
      multiply_keys(index);
      if (!Layout::is_mla) values_.wait_filled();
      multiply_values<split>();
      pass_turn();
      sm90::wait_products<2>();
      const RowFactors owed = finish_keys(index);
      sm90::wait_products<1>();
      // Left alone, ptxas moves the next wait above this, and nothing overlaps.
      simt::keep_in_place(index,
                          [&] { softmax_.template guess<0, early_groups>(scores_, weights_, p_.scoring.rate, owed); });
      finish_values();
      softmax_.template guess<early_groups, Tile::groups>(scores_, weights_, p_.scoring.rate, owed);
      confirm</*is_first=*/false>(owed);
    }

    template <bool split>
    AW_DEVICE void add_last_values() {
      if (!Layout::is_mla) values_.wait_filled();
      multiply_values<split>();
      finish_values();
    }

    AW_DEVICE void multiply_keys(int index) {
      masked_ = simt::load_shared<int>(Layout::note(keys_.stage())) != 0;
      sm90::pin(flat(scores_));
      sm90::begin_products();
      AW_UNROLL
      for (int d = 0; d < head; d += Layout::is_mla ? 32 : 16) {
        const auto k = Tile::key_operand(keys_.stage() * Tile::bytes, Layout::takes_split && index < split_blocks_, d);
        if constexpr (Layout::holds_queries) {
          sm90::multiply<T>(flat(scores_), queries_[d / 16], k, d > 0);
        } else {
          const int own = Layout::is_mla ? 32 * warpgroup_ : 0;
          sm90::multiply<T>(flat(scores_), own_rows().operand(d).advanced(own), k.advanced(own), d > 0);
        }
      }
      sm90::commit_products();
    }

    template <bool split>
    AW_DEVICE void multiply_values() {
      const int tile = Layout::value_base + values_.stage() * Tile::bytes + first_column() / 64 * Tile::stack_bytes;
      sm90::pin(flat(output_));
      sm90::begin_products();
      AW_UNROLL
      for (int group = 0; group < Tile::groups; ++group) {
        const auto v = Tile::template value_operand<split>(tile, group);
        if constexpr (split) {
          sm90::multiply<T>(flat(output_), weights_[group], v);
        } else {
          sm90::multiply_transposed<T>(flat(output_), weights_[group], v);
        }
        if (group + 1 == early_groups) sm90::commit_products();
      }
      sm90::commit_products();
    }

    /// Returns what the scores have still to be multiplied by.
    AW_DEVICE RowFactors finish_keys(int index) {
      sm90::pin(flat(scores_));
      if (!Layout::is_mla) keys_.release(keys_.stage());
      keys_.advance();
      if constexpr (Layout::is_mla) total_scores();
      if (may_owe && !masked_) return {{factors_[0], factors_[1]}};
      if (Layout::fp8) Rows::unscale(scores_, [&](int held) { return factors_[held]; });
      score<Layout::plain>(softmax_, p_, units_.record(), index, keys, masked_, first_row(), scores_);
      return {{1, 1}};
    }

    /// There is room for only one consumer's, so the first adds the second's to its own and hands the totals back.
    AW_DEVICE void total_scores() {
      constexpr int both = 2 * sm90::warpgroup_threads;
      const auto place = [](int atom) {
        return Layout::merge_base +
               16 * (atom * sm90::warpgroup_threads + simt::thread_index() % sm90::warpgroup_threads);
      };
      const auto hand_over = [&] {
        AW_UNROLL
        for (int j = 0; j < keys / 8; ++j) {
          const float* own = scores_.atom[0][j];
          simt::store_shared(place(j), float4{own[0], own[1], own[2], own[3]});
        }
        sm90::wait_at(2 - warpgroup_, both);  // Arriving would do, but racecheck cannot follow that.
      };
      if (warpgroup_ == 1) hand_over();
      sm90::wait_at(1 + warpgroup_, both);
      AW_UNROLL
      for (int j = 0; j < keys / 8; ++j) {
        const auto theirs = simt::load_shared<Chunk>(place(j));
        AW_UNROLL
        for (int v = 0; v < 4; ++v)
          scores_.atom[0][j][v] = element<float>(theirs, v) + (warpgroup_ == 0 ? scores_.atom[0][j][v] : 0);
      }
      if (warpgroup_ == 0) hand_over();
    }

    template <bool is_first>
    AW_DEVICE void confirm(const RowFactors& owed) {
      softmax_.template confirm<is_first>(scores_, weights_, output_, p_.scoring.rate, owed);
      AW_UNROLL
      for (auto& group : weights_) sm90::pin(group);
    }

    AW_DEVICE void finish_values() {
      sm90::wait_products<0>();
      sm90::pin(flat(output_));
      values_.release(values_.stage());
      values_.advance();
    }

    const HopperArguments& arguments_;
    const Problem& p_;
    typename Layout::TileRing keys_ = Layout::ring_of(false), values_ = Layout::ring_of(true);
    typename Layout::UnitRing units_;
    int warpgroup_;
    int split_blocks_ = 0;  // Those before it lie in the split layout.
    bool masked_ = false;
    float factors_[2] = {};  // What makes each row's products with an fp8 cache right.
    Rows softmax_;
    Sums<keys> scores_;
    Sums<Layout::columns> output_;
    u32 queries_[Layout::holds_queries ? head / 16 : 1][4] = {};
    u32 weights_[keys / 16][4] = {};
  };
};

}  // namespace anywarp::attention
