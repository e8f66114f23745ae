#pragma once

// The launches that follow a GEMM which kept top-k's maxima. See topk.hpp.

#include "backends/tile/each.hpp"
#include "backends/tile/warp.hpp"
#include "kernels/gemm/topk.hpp"

namespace anywarp::gemm::tiled {

/// A block finds one of a token's best spans, and computes its logits with a warp to a row.
template <class T>
struct CandidateKernel {
  static constexpr int threads = 512, warps = threads / tile::lanes, blocks_per_multiprocessor = 1;
  static constexpr int shared_bytes = 2 * warps * sizeof(Entry);

  static AW_DEVICE void run(const Selection& s) {
    const int token = simt::block_index() / s.chosen;
    const int place = simt::block_index() % s.chosen;
    const int first = index_in(span_at(s, token, place)) * s.span;
    for (int row = first + tile::warp_index(); row < first + s.span; row += warps) {
      const float part = s.partial_sum<T, tile::GlobalMemory>(token, row, tile::lane_index(), tile::lanes);
      const float sum = tile::reduce_warp(part, tile::Sum{});
      if (tile::lane_index() == 0) s.store_candidate<tile::GlobalMemory>(token, place, row, sum);
    }
  }

 private:
  static AW_DEVICE Entry best_of_warp(Entry own) {
    const u32 rank = tile::reduce_warp(rank_in(own), tile::Max{});
    return entry_of(rank, tile::reduce_warp(rank_in(own) == rank ? index_in(own) : INT32_MAX, tile::Min{}));
  }

  /// A thread holds its best two, so it seldom reads its maxima again.
  static AW_DEVICE Entry span_at(const Selection& s, int token, int place) {
    Leaders own;
    int held = 0;
    Entry winner = ~Entry{0};
    for (int round = 0; round <= place; ++round) {
      if (held == 0) {
        own = s.leaders<tile::GlobalMemory>(token, simt::thread_index(), threads, winner);
        held = 2;
      }
      const auto slot = [&](int warp) { return (round % 2 * warps + warp) * static_cast<int>(sizeof(Entry)); };
      const Entry best = best_of_warp(own.first);
      if (tile::lane_index() == 0) simt::store_shared(slot(tile::warp_index()), best);
      simt::barrier();
      winner = best_of_warp(simt::load_shared<Entry>(slot(tile::lane_index() % warps)));
      if (own.first == winner) {
        own.first = own.second;
        --held;
      }
    }
    return winner;
  }
};

inline void select(const Stream& stream, const Selection& selection, DType half) {
  with_half_type(half, [&](auto type) {
    simt::launch<CandidateKernel<decltype(type)>>(stream, i64{selection.m()} * selection.chosen, selection);
  });
  tile::launch_each(stream, selection);
}

}  // namespace anywarp::gemm::tiled
