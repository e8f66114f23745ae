#pragma once

// The main loop for block-scaled fp8. Each consumer warpgroup has 64 tokens. It multiplies a block of K into a fresh
// accumulator, since the tensor core's own is narrower than f32, and adds that in scaled. The other warpgroup's MMAs
// hide little more than those additions, so all else is done while the warpgroup's own run.

#include "kernels/gemm/sm90/gathered_tokens.hpp"
#include "kernels/gemm/sm90/row_output.hpp"

namespace anywarp::gemm {

template <int width, int parts, int options>
class BlockFp8Loop {
  static constexpr WarpgroupGemm tallest{WarpgroupGemm::Loop::block_fp8, 128, width, parts, options, 0};
  static constexpr int grain = grain_of(width, tallest.is(WarpgroupGemm::fused)), grains = parts * width / grain;
  static constexpr int fixed_stages = Layout::of(tallest, 8, 1).stages;
  using Accumulator = float[width / 2];
  using Output = RowOutput<width, 1>;
  using GatedOutput = RowOutput<width / 2, 1>;

 public:
  using Roles = sm90::Roles<2, /*hands_over=*/(width*(parts + 1) > 256), /*producer_warps=*/4>;
  using Gather = GatheredTokens<tallest.tokens>;
  static constexpr bool paired = tallest.is(WarpgroupGemm::paired), fused = tallest.is(WarpgroupGemm::fused);
  static constexpr int part_rows = width, scale_arrivals = 32, most_parts = paired ? 2 : 1, token_boxes = 1,
                       token_box_k = scale_block, weight_boxes = 1;
  static constexpr bool dense_only = false, may_follow_runs = true, may_gather = !paired, has_scales = true;
  static_assert(parts == 1 || (parts == 2 && paired && !fused));

  static sm90::TensorMap map_output(const Operands& op) {
    return op.gated ? GatedOutput::Staged::map(op.out) : Output::Staged::map(op.out);
  }

  /// A pair's is known to the compiler, which then knows the addresses of an unrolled ring.
  static AW_DEVICE Layout layout(const Arguments& a) {
    constexpr Layout fixed = Layout::of(tallest, 8, 1);
    return paired ? fixed : a.layout;
  }

  /// A stage has one of x's scales for each token, and then one of w's for each grain.
  static AW_DEVICE void fetch_scales(const Arguments& a, const Work& work, sm90::SizedRing& ring) {
    const Problem& p = a.problem;
    const Arguments::Range steps = a.own_units();
    const int lane = tile::lane_index();
    const bool is_partner = fused && p.epilogue.gated && lane >= grains / 2;
    const int row = lesser(work.column + (is_partner ? lane - grains / 2 : lane) * grain, p.epilogue.columns - 1);
    const char* w_scale = p.w.scale_at(work.segment.matrix, row + (is_partner ? p.epilogue.columns : 0), steps.first);
    const bool has_w_scale = lane < grains && p.w.scale.data != nullptr;
    const int live_rows = lesser(tokens(a), p.m());
    const auto x_scale = [&](int row) -> const char* { return p.x_scale.at(work.segment.batch, row, steps.first); };
    sm90::wait_for_earlier_kernels();
    // Each way has a loop of its own: 40 more instructions in a step slow the MMAs by 6 to 10%.
    const auto fetch_all = [&](auto& sources, auto copy_x_scales) {
      AW_ROLLED
      for (int step = steps.first; step < steps.end; ++step, ring.advance()) {
        const sm90::Barrier filled = ring.wait_free();
        const int scales = layout(a).scales(ring.stage());
        copy_x_scales(scales);
        if (has_w_scale) sm90::copy_word(scales + 4 * (tokens(a) + lane), w_scale);
        filled.arrive_after_copies();
        AW_UNROLL
        for (const char*& source : sources) source = simt::pinned(source + p.x_scale.column_pitch);
        w_scale += p.w.scale.column_pitch;
      }
    };
    constexpr int words = tallest.tokens / 32;
    const bool gathers = !paired && a.x_rows != nullptr;
    if (a.scale_run >= 4) {
      const char* first[] = {x_scale(work.row + 4 * lane)};
      return fetch_all(first, [&](int scales) {
        if (4 * lane < live_rows) sm90::copy_chunk(scales + 16 * lane, first[0]);
      });
    }
    if (!gathers && p.x_scale.row_pitch == 4) {
      const char* first[] = {x_scale(work.row + lane)};
      return fetch_all(first, [&](int scales) {
        AW_UNROLL
        for (int i = 0; i < words; ++i) {
          if (32 * i + lane < live_rows) sm90::copy_word(scales + 4 * lane + 128 * i, first[0] + 128 * i);
        }
      });
    }
    const char* each[words];
    bool is_live[words];
    AW_UNROLL
    for (int i = 0; i < words; ++i) {
      const int own = work.row + 32 * i + lane;
      is_live[i] = own >= work.segment.first && own < work.segment.end;
      each[i] = x_scale(!is_live[i] ? 0 : gathers ? simt::load_global<int>(a.x_rows + own) : own);
    }
    fetch_all(each, [&](int scales) {
      AW_UNROLL
      for (int i = 0; i < words; ++i) {
        if (is_live[i]) sm90::copy_word(scales + 4 * lane + 128 * i, each[i]);
      }
    });
  }

  static AW_DEVICE void consume(const Arguments& a, int warp) { BlockFp8Loop(a, warp).consume(); }

 private:
  /// Whether a tile's last part is stored during the next tile's first MMAs. Small tiles lose by it.
  static constexpr bool defers = paired && !fused;
  /// Whether a step waits for the next stage before it releases its own. Small tiles are held up by the memory.
  static constexpr bool waits_ahead = paired;

  static AW_DEVICE int tokens(const Arguments& a) { return paired ? tallest.tokens : +a.grid.tokens; }

  AW_DEVICE BlockFp8Loop(const Arguments& a, int warp) : a_(a), warp_(warp) { rewind(); }

  /// Weights with no scales of their own read ones.
  AW_DEVICE void write_ones() const {
    const Arguments& a = a_;
    for (int i = simt::thread_index(); i < layout(a).stages * grains; i += 128 * a.consumers)
      simt::store_shared(layout(a).scales(i / grains) + 4 * (tokens(a) + i % grains), 1.0F);
    sm90::wait_at(1, 128 * a.consumers);
  }

  AW_DEVICE void consume() {
    const Arguments::Range steps = a_.own_units();
    if (fused && a_.problem.w.scale.data == nullptr) write_ones();
    sm90::wait_for_earlier_kernels();
    for (;; works_.advance()) {
      works_.wait_filled();
      const int live_parts = tile::Warp::of_lane(simt::load_shared<Work>(Layout::record(works_.stage())).parts, 0);
      if (live_parts == 0) break;
      if (parts > 1 && live_parts > 1) {
        multiply<parts>(steps.end - steps.first);
      } else {
        multiply<1>(steps.end - steps.first);
      }
      owed_ = works_.stage();
      if (defers || (!paired && !a_.merge</*swap=*/1>(last_, warp_))) continue;
      if (fused) finish_columns(a_, table_, last_);
      store_owed(own_room());
    }
    if (defers && owed_ >= 0) {
      // The first part may not have left its room yet, and the ring is no longer needed.
      if (parts > 1) ring_.wait_free();
      store_owed(parts > 1 ? layout(a_).stage(ring_.stage()) + warp_ * layout(a_).room_bytes : own_room(), parts == 1);
    }
    Output::Staged::finish();
  }

  struct Scales {
    float x[2];  // Of the thread's two rows.
    float w[grains];

    /// sums += block · scales, or just = for the step that `opens` a tile.
    template <bool opens>
    AW_DEVICE void add(Accumulator& sums, const Accumulator& block, int part) const {
      AW_UNROLL
      for (int i = 0; i < width / 2; ++i) {
        const float factor = x[i / 2 % 2] * w[(part * width + 2 * i) / grain];
        sums[i] = opens ? block[i] * factor : sums[i] + block[i] * factor;
      }
      sm90::pin(sums);
    }
  };

  AW_DEVICE Scales load_scales() const {
    const int base = layout(a_).scales(ring_.stage());
    const int own = base + 4 * (16 * warp_ + tile::lane_index() / 4);
    Scales scales{{simt::load_shared<float>(own), simt::load_shared<float>(own + 32)}, {}};
    AW_UNROLL
    for (int first = 0; first < grains; first += 4) {
      const auto four = simt::load_shared<Chunk>(base + 4 * (tokens(a_) + first));
      AW_UNROLL
      for (int i = first; i < lesser(first + 4, +grains); ++i) scales.w[i] = element<float>(four, i % 4);
    }
    return scales;
  }

  AW_DEVICE void take_next_scales(bool waits = true) {
    if (waits) ring_.wait_filled();
    next_ = load_scales();
  }

  /// At the ring's first stage.
  AW_DEVICE void rewind() {
    ring_.assume_first_stage();
    x_ = sm90::SharedOperand::at(layout(a_).stage(0) + warp_ / 4 * 64 * scale_block);
    w_ = sm90::SharedOperand::at(layout(a_).stage(0) + layout(a_).token_bytes);
  }

  AW_DEVICE void advance() {
    ring_.advance();
    const int apart = (ring_.stage() == 0 ? 1 - layout(a_).stages : 1) * layout(a_).stage_bytes;
    x_ = x_.advanced(apart);
    w_ = w_.advanced(apart);
  }

  /// A tile of two parts has two steps at least.
  template <int live_parts>
  AW_DEVICE void multiply(int steps) {
    Accumulator first;
    step<live_parts, /*opens=*/true, /*closes=*/false>(first, live_parts > 1 || steps > 1);
    AW_ROLLED
    for (int left = steps - live_parts; left > 0;) {
      if (live_parts > 1 && ring_.stage() == 0 && left >= fixed_stages) {
        AW_ROLLED
        do {
          rewind();
          AW_UNROLL
          for (int stage = 0; stage < fixed_stages; ++stage) step<live_parts, false, false>(first, true);
          left -= fixed_stages;
        } while (left >= fixed_stages);
      } else {
        --left;
        step<live_parts, false, false>(first, live_parts > 1 || left > 0);
      }
    }
    if constexpr (live_parts > 1) step<live_parts, /*opens=*/false, /*closes=*/true>(first, false);
  }

  template <int live_parts, bool opens, bool closes>
  AW_DEVICE void step(Accumulator& first, bool has_next) {
    if (opens || (!waits_ahead && !has_scales_)) take_next_scales();
    Scales scales = next_;
    Accumulator block;
    if constexpr (live_parts > 1) {
      start_mmas(block, 0);
      finish_mmas(block);
      scales.template add<opens>(first, block, 0);
    }
    start_mmas(block, live_parts - 1);
    if (opens && defers && owed_ >= 0) store_owed(own_room());
    if (closes) store(first, works_.stage(), /*is_last=*/false, own_room(), true);
    if ((opens && defers) || closes) scales = load_scales();  // The stores needed their registers.
    const int stage = ring_.stage();
    advance();
    has_scales_ = has_next && (waits_ahead || ring_.is_filled());
    if (has_scales_) take_next_scales(/*waits=*/waits_ahead);
    finish_mmas(block);
    paired ? ring_.release_to_pair(stage) : ring_.release(stage);
    scales.template add<opens>(last_, block, live_parts - 1);
  }

  AW_DEVICE void start_mmas(Accumulator& block, int part) const {
    sm90::pin(block);
    sm90::begin_products();
    AW_UNROLL
    for (int k = 0; k < scale_block; k += 32)
      sm90::multiply_fp8(block, x_.advanced(k), w_.advanced(part * width * scale_block + k), k > 0);
    sm90::commit_products();
  }

  static AW_DEVICE void finish_mmas(Accumulator& block) {
    sm90::wait_products<0>();
    sm90::pin(block);
  }

  AW_DEVICE int own_room() const {
    return paired ? layout(a_).rooms_at + warp_ * layout(a_).room_bytes : a_.room(warp_);
  }

  /// The work is read again from its record, and so takes no registers meanwhile.
  AW_DEVICE void store(const Accumulator& sums, int record, bool is_last, int room, bool may_be_in_use) const {
    const int lane = sm90::lane_here();
    const auto work = simt::load_shared<Work>(Layout::record(record));
    if (Output::is_dead(work, warp_)) return;
    if (may_be_in_use) Output::Staged::wait_for_slot(lane);
    const auto piece = [&](auto store_piece) {
      store_piece(sums, work.column + (is_last ? work.parts - 1 : 0) * width, room);
    };
    if constexpr (fused) {
      if (a_.problem.epilogue.gated) return GatedOutput::store(a_, work, warp_, lane, piece);
    }
    Output::store(a_, work, warp_, lane, piece);
  }

  AW_DEVICE void store_owed(int room, bool may_be_in_use = true) {
    store(last_, owed_, /*is_last=*/true, room, may_be_in_use);
    works_.release(owed_);
  }

  const Arguments& a_;
  int warp_;
  sm90::SizedRing ring_ = layout(a_).ring();
  sm90::Ring<Layout::records> works_ = Layout::works();
  AffineTable table_;
  sm90::SharedOperand x_{}, w_{};
  Scales next_{};
  bool has_scales_ = false;
  Accumulator last_ = {};  // Of a tile's last part.
  int owed_ = -1;          // The record of the tile that it belongs to.
};

}  // namespace anywarp::gemm
