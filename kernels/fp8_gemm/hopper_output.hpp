#pragma once

// How a consumer warp's 16 rows of one part leave. A product may be running, so this has few registers.

#include "kernels/fp8_gemm/hopper_layout.hpp"

namespace anywarp::fp8_gemm {

template <int preset>
class PartOutput {
  using L = HopperLayout<preset>;
  using Staged = typename L::Output;
  using Sums = float[L::width / 2];

 public:
  /// Stores the first or the last part of the work in `record`, through the warp's share of the room at `base`.
  static AW_DEVICE void store(const HopperArguments& arguments, const Sums& sums, int record, bool is_last, int warp,
                              int base) {
    const Problem& p = arguments.problem;
    const int lane = sm90::lane_here();
    const auto work = simt::load_shared<Work>(record);
    const Segment& live = work.segment;
    const int row = work.row + 16 * warp;
    const int column = work.column + (is_last ? work.parts - 1 : 0) * L::width;
    const int room = base + warp / L::k_parts * Staged::warp_bytes;
    if (row >= live.end || row + 16 <= live.first) return;
    if (base == L::output_base) Staged::wait_for_slot(lane);
    // The copy engine writes whole boxes, so rows of which some are dead go one by one.
    if (arguments.staged_stores && row >= live.first && lesser(row + 16, p.m) <= live.end) {
      const sm90::Box first{arguments.out, row, column, live.batch};
      p.out_type == DType::bf16 ? Staged::template send<BF16>(sums, first, room, lane)
                                // NOLINTNEXTLINE(misc-redundant-expression): the types differ.
                                : Staged::template send<F16>(sums, first, room, lane);
      return;
    }
    AW_UNROLL
    for (int lower = 0; lower < 2; ++lower) {
      stage_eight_rows(sums, lower, room + 8 * lane);
      store_eight_rows(p, live, row + 8 * lower, column, room, lane);
    }
  }

 private:
  /// Each pair is swapped. A store wants its registers side by side, so this puts each sum in the other bank from the
  /// product that is added to it, and the whole kernel is 2% faster.
  static AW_DEVICE void stage_eight_rows(const Sums& sums, int lower, int offset) {
    AW_UNROLL
    for (int i = 0; i < L::width / 8; ++i)
      simt::store_shared(offset + 256 * i, FloatPair{sums[4 * i + 2 * lower + 1], sums[4 * i + 2 * lower]});
    __syncwarp();
  }

  static AW_DEVICE void store_eight_rows(const Problem& p, const Segment& live, int row, int column, int room,
                                         int lane) {
    AW_ROLLED
    for (int m = greater(row, live.first); m < lesser(row + 8, live.end); ++m) {
      char* out = p.out.at(live.batch, m, column + lane);
      const int offset = room + lane / 8 * 256 + (m - row) * 32 + ((lane & 7) ^ 1) * 4;
      AW_UNROLL
      for (int n = 0; n < L::width; n += 32) {
        if (n + lane < lesser(+L::width, p.n - column)) {
          store_as<tile::GlobalMemory>(p.out_type, out + n * p.out.column_pitch,
                                       simt::load_shared<float>(offset + 32 * n));
        }
      }
    }
    __syncwarp();
  }
};

}  // namespace anywarp::fp8_gemm
