#pragma once

// The main loop for quantised weights and half tokens. Each consumer warpgroup dequantises 64 rows in registers, as
// wgmma's A operand, while its previous MMAs run. One kernel has every format, since only this loop differs.

#include "kernels/gemm/sm90/group_scales.hpp"
#include "kernels/gemm/sm90/transposed_output.hpp"

namespace anywarp::gemm {

template <class T, int tokens>
class DequantisingLoop {
  using Accumulator = float[tokens / 2];
  using Output = TransposedOutput<T, tokens>;
  static constexpr int most_consumers = tokens <= 64 ? 4 : tokens <= 128 ? 3 : 2;
  static constexpr int chunk_k = 32, token_box_k = sm90::box_row_bytes / 2;

  static AW_SHARED_CODE constexpr int depth(int bits) {
    return depth_of(WarpgroupGemm::Loop::dequantising, tokens, bits);
  }

 public:
  using Roles = sm90::Roles<most_consumers, /*hands_over=*/(tokens == 128 || tokens > 192), /*producer_warps=*/4,
                            /*producer_registers=*/104>;
  static constexpr bool paired = false, fused = true, has_scales = true;
  static constexpr int part_rows = 64, scale_warps = 2, scale_arrivals = 0, most_parts = most_consumers,
                       token_boxes = depth(4) / token_box_k;
  static constexpr int weight_boxes = ceil_div(depth(8), sm90::box_row_bytes);

  static sm90::TensorMap map_output(const Operands& op) { return Output::map(op); }
  static AW_DEVICE const Layout& layout(const Arguments& a) { return a.layout; }

  static AW_DEVICE Layout::Slots scale_ring(const Arguments& /*a*/) { return Layout::Slots(Layout::slots_ring_at); }
  static AW_DEVICE void fetch_scales(const Arguments& a, const Work& work, Layout::Slots& slots, int turn) {
    if (has_groups(a)) ScaleWriter<T>(a, work, turn).write(slots);
  }

  static AW_DEVICE void consume(const Arguments& a, int warp) {
    DequantisingLoop loop(a, warp);
    for_each_announced([&](const Work& work) {
      sm90::wait_for_earlier_kernels();
      warp / 4 < work.parts ? loop.compute(work) : loop.stand_by();
    });
    Output::finish();
  }

 private:
  AW_DEVICE DequantisingLoop(const Arguments& a, int warp) : a_(a), warp_(warp), units_(a.own_units()) {}

  AW_DEVICE bool gated() const { return a_.problem.epilogue.gated; }
  AW_DEVICE int warp_rows() const { return gated() ? 8 : 16; }
  /// A lane's two rows within a stage, in which a consumer's gates come before their partners.
  AW_DEVICE int first_row(int lane) const { return warp_ / 4 * 64 + warp_ % 4 * warp_rows() + (lane >> 2); }
  AW_DEVICE int rows_apart() const { return gated() ? 32 : 8; }

  static AW_DEVICE bool has_groups(const Arguments& a) { return a.layout.entry_bytes > 0; }

  /// A consumer with no part in a work still takes its turn in each ring.
  AW_DEVICE void stand_by() {
    const int slot_k = Layout::entries << entry_shift(a_.problem.w);
    const int first = units_.first * a_.unit_k;
    const auto pass = [](auto& ring) {
      ring.wait_filled();
      ring.release(ring.stage());
      ring.advance();
    };
    AW_ROLLED
    for (int k = first; k < units_.end * a_.unit_k; k += a_.depth) {
      if (has_groups(a_) && (k == first || (k & (slot_k - 1)) == 0)) pass(slots_);
      pass(ring_);
    }
    table_.use(a_, [](int /*table*/) {});
  }

  AW_DEVICE void compute(const Work& work) {
    const Format format = a_.problem.w.format;
    Accumulator sums = {};
    sm90::begin_products();  // Or ptxas moves the zeros in among the MMAs, and then serialises those.
    sm90::pin(sums);
    float unit = 1;
    if (format == Format::int4) {
      unit = multiply<Int4<T>>(sums);
    } else if (format == Format::int8) {
      unit = has_groups(a_) ? multiply<Int8<T, true>>(sums) : multiply<Int8<T, false>>(sums);
    } else if (format == Format::fp8) {
      unit = has_groups(a_) ? multiply<Fp8Weights<T, true>>(sums) : multiply<Fp8Weights<T, false>>(sums);
    } else {
      unit = multiply<Fp4<T>>(sums);
    }
    if (!a_.merge(sums, warp_)) return;

    Affine affines[2] = {{1, 0}, {1, 0}};
    table_.use(a_, [&](int table) {
      AW_UNROLL
      for (int i = 0; i < 2; ++i)
        affines[i] = simt::load_shared<Affine>(table + 8 * (first_row(sm90::lane_here()) + i * rows_apart()));
    });
    for (Affine& affine : affines) affine.scale *= inverse_of_power(unit);
    Output::store(a_, sums, affines, work, work.column + warp_ * warp_rows(), a_.room(warp_));
  }

  static AW_DEVICE void multiply_rows(Accumulator& sums, float first, float second) {
    AW_UNROLL
    for (int i = 0; i < tokens / 2; ++i) sums[i] *= i % 4 < 2 ? first : second;
  }

  /// Adds the block's share of K. Returns the format's unit.
  template <class Stored>
  AW_DEVICE float multiply(Accumulator& sums) {
    using Codes = typename Stored::Codes;
    constexpr int stage_k = depth(Codes::bits), stage_chunks = stage_k / chunk_k, unit_k = greater(stage_k, 128);
    constexpr int row_bytes = lesser(stage_k * Codes::bits / 8, +sm90::box_row_bytes), row_chunks = row_bytes / 16;
    const int lane = sm90::lane_here();
    Codes codes{lane & 3, {}};
    const int row = first_row(lane);
    // Stages are aligned, so the swizzle can be applied to the whole offset.
    const int own =
        a_.layout.token_bytes + row * row_bytes + (row * row_chunks >> 3 & (row_chunks - 1)) * 16 + codes.lane_offset();
    const int second_row = rows_apart() * row_bytes;
    const int second_box = (a_.layout.stage_bytes - a_.layout.token_bytes) / 2;

    ScaleReader<Stored, T> scales(a_, slots_, 8 * warp_ + (lane >> 2));
    ChunkScales current{};
    sm90::SizedRing ahead = ring_;
    int stage = 0;
    const auto load = [&](int k, int chunk, bool is_first = false) {
      if (chunk % stage_chunks == 0) {
        ahead.wait_filled();
        stage = a_.layout.stage(ahead.stage()) + own;
        ahead.advance();
      }
      codes.load(chunk % stage_chunks, [&](int which, int index) {
        return (stage ^ index % row_chunks * 16) + which * second_row + index / row_chunks * second_box;
      });
      current = scales.read(k + chunk / 4 * 128, chunk % 4, is_first);
    };
    u32 operands[2][2][4];
    const auto dequantise = [&](u32(&chunk)[2][4]) {
      AW_UNROLL
      for (int step = 0; step < 2; ++step) {
        AW_UNROLL
        for (int i = 0; i < 4; ++i) chunk[step][i] = Stored::pair(codes, step, i % 2, i / 2, current);
        sm90::pin(chunk[step]);
      }
    };
    const auto release = [&] {
      ring_.release(ring_.stage());
      ring_.advance();
    };

    // ptxas serialises the MMAs unless each chunk is loaded before those of the one before it start, and unless the
    // loop is known to make a turn. It keeps registers apart for any that are still running at the end of one.
    int k = units_.first * unit_k;
    const int end = units_.end * unit_k;
    load(k, 0, /*is_first=*/true);
    dequantise(operands[0]);
    load(k, 1);
    FloatPair factors = scales.factors();
    AW_ROLLED
    do {
      constexpr int chunks = unit_k / chunk_k;
      sm90::SharedOperand x{};
      AW_UNROLL
      for (int chunk = 0; chunk < chunks; ++chunk) {
        const bool next_stage = chunk > 0 && chunk % stage_chunks == 0;
        if (chunk == 0) x = sm90::SharedOperand::at(a_.layout.stage(ring_.stage()));
        if (next_stage) x = sm90::SharedOperand::at(a_.layout.stage(ring_.next_stage()));
        sm90::begin_products();
        AW_UNROLL
        for (int step = 0; step < 2; ++step) {
          const int at = chunk % stage_chunks * chunk_k + 16 * step;
          sm90::multiply<T>(sums, operands[chunk % 2][step],
                            x.advanced(at / token_box_k * tokens * sm90::box_row_bytes + at % token_box_k * 2));
        }
        sm90::commit_products();
        if (chunk > 0) sm90::wait_products<1>();
        if (next_stage) release();
        dequantise(operands[(chunk + 1) % 2]);
        if (chunk + 2 < chunks || k + unit_k < end) load(k, chunk + 2);
      }
      sm90::wait_products<0>();
      release();
      if (scales.has_factors && __ballot_sync(~0U, scales.factors().first != factors.first ||
                                                       scales.factors().second != factors.second) != 0) {
        sm90::pin(sums);
        multiply_rows(sums, scales.factors().first * inverse_of_power(factors.first),
                      scales.factors().second * inverse_of_power(factors.second));
        factors = scales.factors();
      }
      k += unit_k;
    } while (k < end);
    sm90::pin(sums);
    scales.finish();
    if (scales.has_factors) multiply_rows(sums, inverse_of_power(factors.first), inverse_of_power(factors.second));
    return Stored::unit;
  }

  const Arguments& a_;
  int warp_;
  Arguments::Range units_;
  sm90::SizedRing ring_ = a_.layout.ring();
  Layout::Slots slots_ = scale_ring(a_);
  AffineTable table_;
};

}  // namespace anywarp::gemm
