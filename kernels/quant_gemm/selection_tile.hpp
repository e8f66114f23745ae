#pragma once

// The tile tier's part of quant_gemm_topk. See selection.hpp.

#include "backends/tile/each.hpp"
#include "backends/tile/sums.hpp"
#include "kernels/quant_gemm/selection.hpp"

namespace anywarp::quant_gemm {

/// Taller tiles have no registers to spare, and a head seldom has that many tokens.
inline constexpr int most_selecting_tokens = 64;

/// The end of a product that keeps peaks, by a whole warp. A span is an atom's rows. `finish(n)` gives what column n
/// does to its sums.
template <class Atom, int row_atoms, int col_atoms, class Finish>
AW_DEVICE void store_peaks(const Problem& p, tile::Sums<Atom, row_atoms, col_atoms>& sums, int first_m, int first_n,
                           Finish finish) {
  constexpr int span_lanes = (tile::lanes - 1) & ~(Atom::row_lanes | Atom::partial_lanes);
  AW_UNROLL
  for (int atom = 0; atom < row_atoms; ++atom) {
    u32 peaks[col_atoms * Atom::values / Atom::c_rows] = {};
    AW_UNROLL
    for (int held = atom * Atom::c_rows; held < (atom + 1) * Atom::c_rows; ++held) {
      const int n = first_n + sums.row(held);
      if (n >= p.n()) continue;
      const Affine affine = finish(n);
      int own = 0;
      sums.for_each_in_row(held, [&](int /*col*/, float sum) {
        peaks[own] = greater(peaks[own], rank_of(affine(sum)));
        ++own;
      });
    }
    const int first = first_n + atom * Atom::rows;
    const bool stores = (tile::lane_index() & ~Atom::row_lanes) == 0 && first < p.n();
    int own = 0;
    sums.for_each_in_row(0, [&](int col, float /*sum*/) {
      const u32 peak = tile::reduce_lanes<span_lanes>(peaks[own++], tile::Max{});
      if (stores && first_m + col < p.m()) simt::store_global(p.peak(first_m + col, first / Atom::rows), peak);
    });
  }
}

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
      const float part = s.partial_logit<T, tile::GlobalMemory>(token, row, tile::lane_index(), tile::lanes);
      const float sum = tile::reduce_warp(part, tile::Sum{});
      if (tile::lane_index() == 0) s.store_candidate<tile::GlobalMemory>(token, place, row, sum);
    }
  }

 private:
  static AW_DEVICE Entry best_of_warp(Entry own) {
    const u32 rank = tile::reduce_warp(rank_in(own), tile::Max{});
    return entry_of(rank, tile::reduce_warp(rank_in(own) == rank ? index_in(own) : INT_MAX, tile::Min{}));
  }

  /// A thread holds its best two, so it seldom reads its peaks again.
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

}  // namespace anywarp::quant_gemm
