#pragma once

// The main loop for quantised weights and half tokens. Each consumer warpgroup dequantises 64 rows in registers, as
// wgmma's A operand, while its previous MMAs run. One kernel has every format, since only this loop differs.

#include "kernels/gemm/sm90/gathered_tokens.hpp"
#include "kernels/gemm/sm90/group_scales.hpp"
#include "kernels/gemm/sm90/transposed_output.hpp"

namespace anywarp::gemm {

template <class T, int tokens>
class DequantisingLoop : SwappedConsumer {
  using Accumulator = float[tokens / 2];
  using Output = TransposedOutput<T, tokens>;
  static constexpr int most_consumers = tokens <= 64 ? 4 : tokens <= 144 ? 3 : 2;
  static constexpr int chunk_k = 32;

  static AW_SHARED_CODE constexpr int depth(int bits) {
    return depth_of(WarpgroupGemm::Loop::dequantising, tokens, bits);
  }

 public:
  using Roles = sm90::Roles<most_consumers, /*hands_over=*/(most_consumers > 2 || tokens > 192), /*producer_warps=*/3,
                            /*producer_registers=*/64>;
  static constexpr bool paired = false, fused = true, dense_only = false, may_follow_runs = false,
                        may_gather = tokens <= most_gathered_tokens, has_scales = true;
  static constexpr int part_rows = 64, scale_arrivals = 0, most_parts = most_consumers,
                       token_box_k = sm90::box_row_bytes / 2, token_boxes = depth(4) / token_box_k;
  static constexpr int weight_boxes = ceil_div(depth(8), sm90::box_row_bytes);
  using Gather = GatheredTokens<tokens, token_boxes>;

  static sm90::TensorMap map_output(const Operands& op) { return Output::map(op); }
  static AW_DEVICE const Layout& layout(const Arguments& a) { return a.layout; }

  static AW_DEVICE void fetch_scales(const Arguments& a, const Work& work, sm90::SizedRing& /*ring*/) {
    if (a.has_groups) prefetch_group_scales(a, work);
  }

  static AW_DEVICE void consume(const Arguments& a, int warp) {
    DequantisingLoop loop(a, warp);
    // Behind a call, ptxas serialises the MMAs.
    for_each_announced([&](const Work& work) __attribute__((always_inline)) {
      warp / 4 < work.parts ? loop.compute(work) : loop.stand_by();
    });
    Output::finish();
  }

 private:
  using SwappedConsumer::SwappedConsumer;

  AW_DEVICE void compute(const Work& work) {
    const Format format = a_.problem.w.format;
    Accumulator sums = {};
    sm90::begin_products();  // Or ptxas moves the zeros in among the MMAs, and then serialises those.
    sm90::pin(sums);
    float unit = 1;
    if (format == Format::int4) {
      unit = multiply<Int4<T>>(sums, work);
    } else if (format == Format::int8) {
      unit = a_.has_groups ? multiply<Int8<T, true>>(sums, work) : multiply<Int8<T, false>>(sums, work);
    } else if (format == Format::fp8) {
      unit = a_.has_groups ? multiply<Fp8Weights<T, true>>(sums, work) : multiply<Fp8Weights<T, false>>(sums, work);
    } else {
      unit = multiply<Fp4<T>>(sums, work);
    }
    if (!merge(sums, work)) return;

    Affine affines[2];
    rows_.take_affines(table_, affines);
    for (Affine& affine : affines) affine.scale *= inverse_of_power(unit);
    Output::store(a_, sums, affines, work, rows_.column(work), a_.room(rows_.warp));
  }

  static AW_DEVICE void multiply_rows(Accumulator& sums, float first, float second) {
    AW_UNROLL
    for (int i = 0; i < tokens / 2; ++i) sums[i] *= i % 4 < 2 ? first : second;
  }

  /// Adds the block's share of K. Returns the format's unit.
  template <class Stored>
  AW_DEVICE float multiply(Accumulator& sums, const Work& work) {
    using Codes = typename Stored::Codes;
    constexpr int stage_k = depth(Codes::bits), stage_chunks = stage_k / chunk_k, unit_k = greater(stage_k, 128);
    constexpr int row_bytes = lesser(stage_k * Codes::bits / 8, +sm90::box_row_bytes), row_chunks = row_bytes / 16;
    constexpr int unit_chunks = unit_k / chunk_k;
    GroupScales<Stored, T> scales(a_, work, rows_.warp, units_.first * unit_k, units_.end * unit_k);
    const int lane = sm90::lane_here();
    const int row = rows_.first() + (lane >> 2);
    const Stored format{};
    Codes codes;
    codes.t = lane & 3;
    // Stages are aligned, so the swizzle does not depend on them.
    u32 own[row_chunks];
    AW_UNROLL
    for (int i = 0; i < row_chunks; ++i) {
      own[i] = simt::pinned(ptx::shared_address(a_.layout.stages_at + a_.layout.token_bytes + row * row_bytes +
                                                ((row * row_chunks >> 3 & (row_chunks - 1)) ^ i) * 16 +
                                                codes.lane_offset()));
    }
    const int second_row = rows_.apart() * row_bytes;
    const int second_box = (a_.layout.stage_bytes - a_.layout.token_bytes) / 2;

    ChunkScales current{};
    // Loads run ahead of the MMAs, and into the next stage. After the last, they read that one again.
    struct Stage {
      int offset;
      sm90::Barrier drained;
    } loaded{}, multiplied{};
    const auto first_tokens = sm90::SharedOperand::at(a_.layout.stages_at).pinned(a_.depth % 2);
    const auto load = [&](int chunk, bool more) {
      if (chunk % stage_chunks == 0 && more) {
        ring_.wait_filled();
        loaded = {ring_.stage() * a_.layout.stage_bytes, ring_.drained()};
        ring_.advance();
      }
      if (chunk % 4 == 0 && chunk > 0) scales.advance(/*ends_unit=*/chunk == unit_chunks, more);
      codes.load(chunk % stage_chunks, [&](int which, int at) {
        return own[at % row_chunks] + simt::opaque(loaded.offset + which * second_row + at / row_chunks * second_box);
      });
      current = scales.read(chunk % 4);
    };
    u32 operands[2][2][4];
    const auto dequantise = [&](u32(&steps)[2][4]) {
      AW_UNROLL
      for (int step = 0; step < 2; ++step) {
        AW_UNROLL
        for (int i = 0; i < 4; ++i) steps[step][i] = format.pair(codes, step, i % 2, i / 2, current);
        sm90::pin(steps[step]);
      }
    };

    // Every instruction here takes a slot from the MMAs. ptxas serialises those unless each chunk is loaded before the
    // one before it starts, and unless the loop is known to make a turn. It keeps registers apart for any that are
    // still running at the end of one.
    int left = units_.end - units_.first;
    scales.open();
    sm90::wait_for_earlier_kernels();
    load(0, true);
    dequantise(operands[0]);
    multiplied = loaded;
    load(1, true);
    FloatPair factors = scales.factors();
    AW_ROLLED
    do {
      --left;
      sm90::SharedOperand x{};
      AW_UNROLL
      for (int index = 0; index < unit_chunks; ++index) {
        const int chunk = index % stage_chunks;
        if (chunk == 0) x = first_tokens.advanced(index == 0 ? multiplied.offset : loaded.offset);
        sm90::begin_products();
        AW_UNROLL
        for (int step = 0; step < 2; ++step) {
          const int at = chunk * chunk_k + 16 * step;
          sm90::multiply<T>(sums, operands[index % 2][step],
                            x.advanced(at / token_box_k * tokens * sm90::box_row_bytes + at % token_box_k * 2));
        }
        sm90::commit_products();
        if (index > 0) sm90::wait_products<1>();
        if (index > 0 && chunk == 0) {
          sm90::arrive_as_warp(multiplied.drained);
          multiplied = loaded;
        }
        dequantise(operands[(index + 1) % 2]);
        load(index + 2, index + 2 < unit_chunks || left > 0);
      }
      sm90::wait_products<0>();
      sm90::arrive_as_warp(multiplied.drained);
      multiplied = loaded;
      if (scales.has_factors && __ballot_sync(~0U, scales.factors().first != factors.first ||
                                                       scales.factors().second != factors.second) != 0) {
        sm90::pin(sums);
        multiply_rows(sums, scales.factors().first * inverse_of_power(factors.first),
                      scales.factors().second * inverse_of_power(factors.second));
        factors = scales.factors();
      }
    } while (left > 0);
    sm90::pin(sums);
    if (scales.has_factors) multiply_rows(sums, inverse_of_power(factors.first), inverse_of_power(factors.second));
    return Stored::unit;
  }
};

}  // namespace anywarp::gemm
