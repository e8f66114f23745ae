#pragma once

// The main loop for halves. Both operands stay in shared memory, and each consumer warpgroup has 64 tokens.

#include "kernels/gemm/sm90/gathered_tokens.hpp"
#include "kernels/gemm/sm90/row_output.hpp"

namespace anywarp::gemm {

/// With a `Known` half for x and out, it takes only dense rows, a whole K and staged stores. That spares a short kernel
/// the jumps round the other cases' code, which cost 0.5 µs once an activation overflows the instruction cache.
template <int width, bool is_paired, class Known = void>
class HalfLoop {
  static constexpr int stored_columns = width > 192 ? 64 : width / 2;
  using Output = RowOutput<stored_columns, /*slots=*/2>;
  using Accumulator = float[width / 2];

 public:
  using Roles = sm90::Roles<2, /*hands_over=*/(width > 192), /*producer_warps=*/4>;
  using Gather = GatheredTokens<128>;
  static constexpr bool paired = is_paired, fused = true, may_follow_runs = false, dense_only = !std::is_void_v<Known>,
                        may_gather = !paired && !dense_only, has_scales = false;
  static constexpr int part_rows = width, scale_arrivals = 0, most_parts = paired ? 2 : 1, token_boxes = 1,
                       token_box_k = sm90::box_row_bytes / 2, weight_boxes = 1;

  static sm90::TensorMap map_output(const Operands& op) { return Output::Staged::map(op.out); }
  static AW_DEVICE const Layout& layout(const Arguments& a) { return a.layout; }

  static AW_DEVICE void fetch_scales(const Arguments& /*a*/, const Work& /*work*/, sm90::SizedRing& /*ring*/) {}

  static AW_DEVICE void consume(const Arguments& a, int warp) {
    const Epilogue& epilogue = a.problem.epilogue;
    const Arguments::Range steps = a.own_units();
    auto ring = a.layout.ring();
    AffineTable table;
    const int room = a.room(warp);
    int slot = 0;
    for_each_announced([&](const Work& work) {
      sm90::wait_for_earlier_kernels();
      // A warpgroup with no live rows leaves the tensor cores to the other.
      if (!paired && Output::is_dead(work, warp & -4, 64)) {
        AW_ROLLED
        for (int step = steps.first; step < steps.end; ++step) ring.pass();
        return table.use(a, [](int /*affines*/) {});
      }
      Accumulator sums;
      with_half<Known>(
          a.x_is_bf16, [&](auto half) __attribute__((always_inline)) {
            multiply<decltype(half)>(sums, a.layout, ring, steps.end - steps.first, warp / 4);
          });
      if (Output::is_dead(work, warp)) return table.use(a, [](int /*affines*/) {});
      if (!paired && !dense_only && !a.merge(sums, warp)) return;
      if (!a.is_plain) finish_columns(a, table, sums);
      Output::template store<Known>(a, work, warp, tile::lane_index(), [&](auto store_piece) {
        AW_UNROLL
        for (int first = 0; first < width; first += stored_columns) {
          if (first >= width / 2 && epilogue.gated) break;
          Output::Staged::wait_for_slot(tile::lane_index());
          store_piece(sums + first / 2, work.column + first, room + slot * Output::Staged::slot_bytes);
          slot ^= 1;
        }
      });
    });
    Output::Staged::finish();
  }

 private:
  template <class T>
  static AW_DEVICE void multiply(Accumulator& sums, const Layout& layout, sm90::SizedRing& ring, int steps,
                                 int consumer) {
    int previous = -1;
    const auto release = [&] { paired ? ring.release_to_pair(previous) : ring.release(previous); };
    sm90::pin(sums);
    AW_ROLLED
    do {  // A loop that might make no turn would have its MMAs serialised.
      const auto tokens = sm90::SharedOperand::at(layout.stage(ring.stage()) + consumer * 64 * sm90::box_row_bytes);
      const auto weights = sm90::SharedOperand::at(layout.stage(ring.stage()) + layout.token_bytes);
      ring.wait_filled();
      sm90::begin_products();
      AW_UNROLL
      for (int byte = 0; byte < sm90::box_row_bytes; byte += 32)
        sm90::multiply<T>(sums, tokens.advanced(byte), weights.advanced(byte), previous >= 0 || byte > 0);
      sm90::commit_products();
      sm90::wait_products<1>();
      if (previous >= 0) release();
      previous = ring.stage();
      ring.advance();
    } while (--steps > 0);  // Counting up, ptxas would work the end out again in every turn.
    sm90::wait_products<0>();
    sm90::pin(sums);
    release();
  }
};

}  // namespace anywarp::gemm
