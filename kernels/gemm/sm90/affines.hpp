#pragma once

// The epilogue's scale and bias for each weight row of a tile. A producer warp puts them in shared memory while the
// MMAs run, so they cost the consumers neither registers nor a wait for memory.

#include "backends/tile/global.hpp"
#include "backends/tile/warp.hpp"
#include "kernels/gemm/sm90/arguments.hpp"

namespace anywarp::gemm {

/// Each warp that fills or uses the table has one of these, and calls it once for each work.
class AffineTable {
 public:
  /// By a whole warp, for parts of `width` rows.
  template <int width>
  AW_DEVICE void fill(const Arguments& a, const Work& work) {
    if (!a.has_affines) return;
    const Epilogue& epilogue = a.problem.epilogue;
    const int lane = tile::lane_index();
    sm90::wait_for_earlier_kernels();
    const sm90::Barrier filled = ring_.wait_free();
    AW_ROLLED
    for (int first = lane; first < work.parts * width + lane; first += 32 * batch) {
      int rows[batch];
      AW_UNROLL
      for (int i = 0; i < batch; ++i) {
        const int own = first + 32 * i;
        const int column = epilogue.gated ? own / width * (width / 2) + own % (width / 2) : own;
        const bool is_partner = epilogue.gated && own % width >= width / 2;
        rows[i] = lesser(work.column + column, epilogue.columns - 1) + (is_partner ? +epilogue.columns : 0);
      }
      const Batch row_scales(epilogue.row_scale, work.segment.matrix, rows);
      const Batch channel_scales(epilogue.channel_scale, work.segment.matrix, rows);
      const Batch biases(epilogue.bias, work.segment.matrix, rows);
      AW_UNROLL
      for (int i = 0; i < batch; ++i) {
        if (first + 32 * i >= work.parts * width) break;
        simt::store_shared(a.layout.affines_at + 8 * (first + 32 * i),
                           FloatPair{row_scales.at(i, 1) * channel_scales.at(i, 1), biases.at(i, 0)});
      }
    }
    sm90::arrive_as_warp(filled);
    ring_.advance();
  }

  /// By a whole consumer warp: calls `function` with the table's offset, if there is one.
  template <class Function>
  AW_DEVICE void use(const Arguments& a, Function function) {
    if (!a.has_affines) return;
    ring_.wait_filled();
    function(a.layout.affines_at);
    ring_.release(0);
    ring_.advance();
  }

  static AW_DEVICE void init(int consumer_warps) { AffineTable().ring_.init(consumer_warps, sm90::warp_arrivals); }

 private:
  static constexpr int batch = 4;

  /// Loads that are all in flight together.
  struct Batch {
    const Channels& channels;
    u32 bits[batch] = {};

    AW_DEVICE Batch(const Channels& own, int matrix, const int (&rows)[batch]) : channels(own) {
      if (own.present()) own.of_matrix(matrix).fetch<tile::GlobalMemory>(bits, [&](int i) { return rows[i]; });
    }
    AW_DEVICE float at(int i, float absent) const {
      const FloatVector& vector = channels.first;
      if (!channels.present()) return absent;
      return vector.dtype == DType::f16 ? vector.widened<F16>(bits[i]) : vector.widened<BF16>(bits[i]);
    }
  };

  sm90::Ring<1> ring_{Layout::table_ring_at};
};

/// On a thread's accumulators, with the branches outside the loops. `at(i, half)` is one of `count` in each half.
/// Gated, the first half are the gates, and become the results.
template <int count, class At>
AW_DEVICE void activate_and_gate(const Epilogue& epilogue, At at) {
  const auto activate = [&](int half) {
    if (epilogue.curve.smooth) {
      AW_UNROLL
      for (int i = 0; i < count; ++i) at(i, half) = epilogue.curve.curved(at(i, half));
    } else if (!epilogue.curve.is_identity()) {
      AW_UNROLL
      for (int i = 0; i < count; ++i) at(i, half) = epilogue.curve.clipped(at(i, half));
    }
  };
  activate(0);
  if (!epilogue.gated) return activate(1);
  AW_UNROLL
  for (int i = 0; i < count; ++i) at(i, 0) *= at(i, 1);
}

}  // namespace anywarp::gemm
