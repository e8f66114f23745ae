#pragma once

#include "backends/kokkos/loads.hpp"

namespace anywarp::generic {

/// The generic tier's GEMM for few tokens, over the same Operands as TiledProduct. A thread streams four rows of b
/// against `tokens` rows of a at a time, and its vector lanes split K. Further tokens find those rows in the cache.
template <class Operands, int tokens>
struct StreamedProduct {
  static constexpr int rows = 4;
  static constexpr int team_size = on_gpu ? 256 / lanes : 1, vector_length = lanes, scratch_bytes = 0;
  using Sums = Totals<rows * tokens>;

  Operands operands;

  AW_SHARED_CODE int teams_a_batch() const { return ceil_div(operands.n(), rows * team_size); }
  i64 teams() const { return i64{operands.batches()} * teams_a_batch(); }

  KOKKOS_INLINE_FUNCTION void operator()(const Team& team) const {
    const int first_n = (team.league_rank() % teams_a_batch() * team_size + team.team_rank()) * rows;
    if (first_n >= operands.n()) return;
    operands.for_each_segment(
        team.league_rank() / teams_a_batch(), 0, operands.m(),
        [&](const auto& segment, int first, int end) { multiply(team, segment, first, end, first_n); });
  }

 private:
  template <class Segment>
  KOKKOS_INLINE_FUNCTION void multiply(const Team& team, const Segment& segment, int first, int end_m,
                                       int first_n) const {
    for (int first_m = first; first_m < end_m; first_m += tokens) {
      Sums sums;
      Kokkos::parallel_reduce(
          Kokkos::ThreadVectorRange(team, +lanes),
          [&](int lane, Sums& own) { accumulate(segment, first_m, end_m, first_n, lane, own); },
          Kokkos::Sum<Sums>(sums));
      Kokkos::single(Kokkos::PerThread(team), [&] {
        AW_UNROLL
        for (int i = 0; i < rows * tokens; i += Segment::stored_together) {
          const int m = first_m + i / rows;
          const int n = first_n + i % rows;
          if (m < end_m && n < operands.n()) segment.store(m, n, &sums.value[i]);
        }
      });
    }
  }

  template <class Segment>
  KOKKOS_INLINE_FUNCTION void accumulate(const Segment& segment, int first_m, int end_m, int first_n, int lane,
                                         Sums& sums) const {
    Pack partial[tokens][rows] = {};
    HeldScale held[rows];
    const auto multiply_run = [&](int k, auto whole) {
      // Dead rows repeat the last live one; their sums are never stored.
      Run b[rows];
      AW_UNROLL_EVERYWHERE
      for (int r = 0; r < rows; ++r) segment.load_b(lesser(first_n + r, operands.n() - 1), k, b[r], whole, held[r]);
#if !defined(KOKKOS_ENABLE_CUDA) && !defined(KOKKOS_ENABLE_HIP)
      // A processor's own prefetcher starts afresh on every page, and a row is about one.
      AW_UNROLL_EVERYWHERE
      for (int r = 0; r < rows; ++r) __builtin_prefetch(segment.b_at(lesser(first_n + rows + r, operands.n() - 1), k));
#endif
      AW_UNROLL_EVERYWHERE
      for (int t = 0; t < tokens; ++t) {
        Run a;
        segment.load_a(lesser(first_m + t, end_m - 1), k, a, whole);
        AW_UNROLL_EVERYWHERE
        for (int r = 0; r < rows; ++r) {
          AW_UNROLL_EVERYWHERE
          for (int p = 0; p < Run::packs; ++p) partial[t][r] += a.pack[p] * b[r].pack[p];
        }
      }
    };
    constexpr int run = Run::length;
    int k = lane * run;
    for (const int end = whole_steps_end(operands.k(), run, operands.aligned()); k < end; k += lanes * run) {
      multiply_run(k, std::true_type{});
    }
    for (; k < operands.k(); k += lanes * run) multiply_run(k, std::false_type{});
    AW_UNROLL_EVERYWHERE
    for (int i = 0; i < rows * tokens; ++i) sums.value[i] += total_of(partial[i / rows][i % rows]);
  }
};

template <int tokens, class Operands>
void launch_streamed_product(const Stream& stream, const Operands& operands) {
  const StreamedProduct<Operands, tokens> kernel{operands};
  launch(stream, kernel.teams(), kernel);
}

}  // namespace anywarp::generic
