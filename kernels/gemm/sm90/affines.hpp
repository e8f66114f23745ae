#pragma once

// The epilogue's scale and bias for each weight row of a tile. A producer warp puts them in shared memory while the
// MMAs run, so they cost the consumers neither registers nor a wait for memory.

#include "backends/tile/global.hpp"
#include "backends/tile/warp.hpp"
#include "kernels/gemm/sm90/arguments.hpp"

namespace anywarp::gemm {

/// A lane's values for several rows, whose loads are in flight together.
template <int count>
struct ChannelBatch {
  const Channels& channels;
  bool may_be_present = true;
  u32 bits[count] = {};

  AW_DEVICE bool present() const { return may_be_present && channels.present(); }
  AW_DEVICE void prefetch(int matrix, int row) const {
    if (present()) sm90::prefetch_line(channels.address(matrix, row));
  }
  AW_DEVICE void fetch(int matrix, const int (&rows)[count]) {
    if (present()) channels.of_matrix(matrix).template fetch<tile::GlobalMemory>(bits, [&](int i) { return rows[i]; });
  }
  AW_DEVICE float at(int i, float absent) const {
    const FloatVector& own = channels.first;
    return !present() ? absent : own.dtype == DType::f16 ? own.widened<F16>(bits[i]) : own.widened<BF16>(bits[i]);
  }
};

/// Each warp that fills or uses the table has one of these, and calls it once for each work.
class AffineTable {
 public:
  /// By a whole warp, for parts of `width` rows. A short K ends soon after its first loads, so all are prefetched
  /// during PDL's wait. The loops are rolled because the kernel only just fits in the instruction cache.
  template <int width, bool has_scales>
  AW_DEVICE void fill(const Arguments& a, const Work& work) {
    if (!a.has_affines) return;
    const Epilogue& epilogue = a.problem.epilogue;
    const int matrix = work.segment.matrix, end = work.parts * width;
    const auto row_at = [&](int place) {
      const int column = epilogue.gated ? place / width * (width / 2) + place % (width / 2) : place;
      const bool is_partner = epilogue.gated && place % width >= width / 2;
      return lesser(work.column + column, epilogue.columns - 1) + (is_partner ? +epilogue.columns : 0);
    };
    constexpr int count = 2;
    ChannelBatch<count> row_scales{epilogue.row_scale, has_scales}, channel_scales{epilogue.channel_scale, has_scales},
        biases{epilogue.bias};
    const auto for_each_batch = [&](auto function) {
      function(row_scales);
      function(channel_scales);
      function(biases);
    };
    // Eight rows at most lie between two lanes', so they reach every line of a contiguous vector.
    for_each_batch([&](auto& batch) { batch.prefetch(matrix, row_at(tile::lane_index() * (end - 1) / 31)); });
    sm90::wait_for_earlier_kernels();
    const sm90::Barrier filled = ring_.wait_free();
    AW_ROLLED
    for (int place = count * tile::lane_index(); place < end; place += 32 * count) {
      const int rows[count] = {row_at(place), row_at(place + 1)};
      for_each_batch([&](auto& batch) { batch.fetch(matrix, rows); });
      simt::store_shared(a.layout.affines_at + 8 * place,
                         float4{row_scales.at(0, 1) * channel_scales.at(0, 1), biases.at(0, 0),
                                row_scales.at(1, 1) * channel_scales.at(1, 1), biases.at(1, 0)});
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
      for (int i = 0; i < count; ++i) at(i, half) = sm90::greater_or_nan(at(i, half), epilogue.curve.floor);
    }
  };
  activate(0);
  if (!epilogue.gated) return activate(1);
  AW_UNROLL
  for (int i = 0; i < count; ++i) at(i, 0) *= at(i, 1);
}

}  // namespace anywarp::gemm
