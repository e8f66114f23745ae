#include "backends/kokkos/each.hpp"
#include "kernels/generic_gemm.hpp"
#include "kernels/quant_gemm/selection.hpp"

namespace anywarp {
namespace quant_gemm {

constexpr int generic_span = 4;

/// Grouped weights are scaled as they are widened: a run lies in one group.
template <class T, bool grouped>
struct GenericOperands {
  static constexpr int stored_together = generic_span;

  GroupedProblem p;

  AW_SHARED_CODE int batches() const { return 1; }
  AW_SHARED_CODE int m() const { return p.m(); }
  AW_SHARED_CODE int n() const { return p.n(); }
  AW_SHARED_CODE int k() const { return p.k; }
  AW_SHARED_CODE bool aligned() const { return p.aligned; }
  AW_SHARED_CODE bool has_nibbles() const { return grouped && __builtin_expect(p.nibbles, 1) != 0; }

  template <class Function>
  AW_SHARED_CODE void for_each_segment(int /*batch*/, int first, int count, Function function) const {
    function(*this, first, first + lesser(count, m() - first));
  }

  template <class Whole>
  AW_SHARED_CODE void load_a(int row, int k, generic::Run& values, Whole whole) const {
    generic::load_run<T>(p.x.row(row), k, p.k, values, whole);
  }
  template <class Whole>
  AW_SHARED_CODE void load_b(int row, int k, generic::Run& values, Whole whole, generic::HeldScale& held) const {
    if (has_nibbles()) {
      generic::load_nibble_run(p.w.row(row), k, p.k, values, whole);
    } else {
      generic::load_run<std::int8_t>(p.w.row(row), k, p.k, values, whole);
    }
    if constexpr (grouped) {
      const int index = (Whole::value ? k : lesser(k, p.k - 1)) >> p.group_shift;
      if (generic::on_gpu || __builtin_expect(index != held.group, 0) != 0) {
        const GroupScale group = p.group<PlainMemory>(row, index);
        held = {index, group.scale, static_cast<float>(group.zero)};
      }
      AW_UNROLL_EVERYWHERE
      for (int i = 0; i < generic::Run::packs; ++i) values.pack[i] = (values.pack[i] - held.zero) * held.scale;
    }
  }
  AW_SHARED_CODE const char* b_at(int row, int k) const { return p.w.row(row) + (has_nibbles() ? k / 2 : k); }
  AW_SHARED_CODE void store(int m, int first, const float* sums) const {
    u32 peak = 0;
    AW_UNROLL
    for (int i = 0; i < generic_span; ++i) {
      const int n = first + i;
      if (n >= p.n()) continue;
      const float logit = grouped ? sums[i] + p.bias.at<PlainMemory>(n) : p.affine<PlainMemory>(n)(sums[i]);
      if (p.keeps_peaks()) {
        peak = greater(peak, rank_of(logit));
      } else {
        p.out.store<T, PlainMemory>(m, n, logit);
      }
    }
    if (p.keeps_peaks()) *p.peak(m, first / generic_span) = peak;
  }
};

/// A team takes a token's best spans in turn, with a thread to each of a span's rows.
template <class T>
struct GenericCandidates {
  static constexpr int team_size = generic::on_gpu ? generic_span : 1, vector_length = generic::lanes,
                       scratch_bytes = 0;

  Selection s;

  KOKKOS_INLINE_FUNCTION void operator()(const generic::Team& team) const {
    constexpr int searchers = team_size * vector_length;
    const int token = team.league_rank();
    Entry limit = ~Entry{0};
    for (int place = 0; place < s.chosen; ++place) {
      Entry winner = 0;
      Kokkos::parallel_reduce(
          Kokkos::TeamVectorRange(team, +searchers),
          [&](int own, Entry& best) {
            best = greater(best, s.leaders<PlainMemory>(token, own, searchers, limit).first);
          },
          Kokkos::Max<Entry>(winner));
      limit = winner;
      Kokkos::parallel_for(Kokkos::TeamThreadRange(team, s.span), [&](int own) {
        const int row = index_in(winner) * s.span + own;
        float sum = 0;
        Kokkos::parallel_reduce(
            Kokkos::ThreadVectorRange(team, +vector_length),
            [&](int lane, float& part) { part += s.partial_logit<T, PlainMemory>(token, row, lane, vector_length); },
            sum);
        Kokkos::single(Kokkos::PerThread(team), [&] { s.store_candidate<PlainMemory>(token, place, row, sum); });
      });
    }
  }
};

}  // namespace quant_gemm

template <>
std::vector<Variant> generic_variants<QuantGemm>() {
  const auto with_operands = [](const QuantGemm& op, auto launch) {
    with_half_type(op.x.dtype(), [&](auto half) {
      const auto p = quant_gemm::GroupedProblem::of(op);
      quant_gemm::is_grouped(op) ? launch(quant_gemm::GenericOperands<decltype(half), true>{p})
                                 : launch(quant_gemm::GenericOperands<decltype(half), false>{p});
    });
  };
  return generic_gemm_variants<QuantGemm>([](const QuantGemm& op) { return op.x.shape(0); }, with_operands);
}

template <>
std::vector<Variant> generic_variants<QuantGemmTopk>() {
  const auto select = [](const Stream& stream, const quant_gemm::Selection& selection, DType half) {
    with_half_type(half, [&](auto type) {
      generic::launch(generic::space_of(stream), selection.m(),
                      quant_gemm::GenericCandidates<decltype(type)>{selection});
    });
    generic::launch_each(stream, selection);
  };
  std::vector<Variant> variants = generic_variants<QuantGemm>();
  for (Variant& variant : variants) variant = quant_gemm::selecting(variant, quant_gemm::generic_span, select);
  return variants;
}

}  // namespace anywarp
