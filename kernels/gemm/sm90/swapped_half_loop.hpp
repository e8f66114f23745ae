#pragma once

// The main loop for halves with the operands swapped, so that a tile's tokens need not be a multiple of 64. The weights
// pass through registers, where ldmatrix can give a lane both a gate and its partner.

#include "kernels/gemm/sm90/gathered_tokens.hpp"
#include "kernels/gemm/sm90/transposed_output.hpp"

namespace anywarp::gemm {

template <class T, int tokens>
class SwappedHalfLoop : SwappedConsumer {
  using Accumulator = float[tokens / 2];
  using Output = TransposedOutput<T, tokens>;
  static constexpr int most_consumers = tokens <= 176 ? 3 : 2;

 public:
  using Roles = sm90::Roles<most_consumers, /*hands_over=*/most_consumers == 3, /*producer_warps=*/3,
                            /*producer_registers=*/56>;
  using Gather = GatheredTokens<tokens>;
  static constexpr bool paired = false, fused = true, dense_only = true, may_follow_runs = false, may_gather = false,
                        has_scales = false;
  static constexpr int part_rows = 64, scale_arrivals = 0, most_parts = most_consumers, token_boxes = 1,
                       token_box_k = sm90::box_row_bytes / 2, weight_boxes = 1;

  static sm90::TensorMap map_output(const Operands& op) { return Output::map(op); }
  static AW_DEVICE const Layout& layout(const Arguments& a) { return a.layout; }

  static AW_DEVICE void fetch_scales(const Arguments& /*a*/, const Work& /*work*/, sm90::SizedRing& /*ring*/) {}

  static AW_DEVICE void consume(const Arguments& a, int warp) {
    SwappedHalfLoop loop(a, warp);
    for_each_announced([&](const Work& work) __attribute__((always_inline)) {
      sm90::wait_for_earlier_kernels();
      warp / 4 < work.parts ? loop.compute(work) : loop.stand_by();
    });
    Output::finish();
  }

 private:
  using SwappedConsumer::SwappedConsumer;

  AW_DEVICE void compute(const Work& work) {
    const int lane = sm90::lane_here(), row = rows_.first() + lane % 8 + lane / 8 % 2 * rows_.apart();
    Accumulator sums = {};
    sm90::begin_products();  // Or ptxas moves the zeros in among the MMAs, and then serialises those.
    sm90::pin(sums);
    int left = units_.end - units_.first;
    // While one consumer loads its weights, the others keep the tensor cores busy.
    AW_ROLLED
    do {
      const int stage = a_.layout.stage(ring_.stage());
      u32 weights[4][4];
      ring_.wait_filled();
      load_weights(weights, stage + a_.layout.token_bytes, row, lane);
      sm90::begin_products();
      AW_UNROLL
      for (int i = 0; i < 4; ++i) sm90::multiply<T>(sums, weights[i], sm90::SharedOperand::at(stage).advanced(32 * i));
      sm90::commit_products();
      sm90::wait_products<0>();
      ring_.release(ring_.stage());
      ring_.advance();
    } while (--left > 0);
    sm90::pin(sums);
    if (!merge(sums, work)) return;
    Affine affines[2];
    rows_.take_affines(table_, affines);
    Output::store(a_, sums, affines, work, rows_.column(work), a_.room(rows_.warp));
  }
};

}  // namespace anywarp::gemm
