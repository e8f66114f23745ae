#include "kernels/gemm/generic/shell.hpp"
#include "kernels/gemm/permutation.hpp"
#include "kernels/gemm/topk.hpp"

namespace anywarp {
namespace gemm {

/// Any format of quant_gemm.
struct GroupedCodes {
  static constexpr bool grouped = true;

  template <class Whole>
  static AW_SHARED_CODE void load(const Problem& p, const char* row, int k, generic::Run& values, Whole whole) {
    if (__builtin_expect(bits_of(p.w.format) == 4, 1) != 0) {
      generic::load_nibble_run(row, k, p.k, values, whole);
      if (is_fp4(p.w.format)) decode_fp4(values);
    } else if (p.w.format == Format::int8) {
      generic::load_run<std::int8_t>(row, k, p.k, values, whole);
    } else {
      Fp8Codes::load(p, row, k, values, whole);
    }
  }

  /// From the nibbles as numbers. e2m1's magnitudes are the greatest of three lines, which needs no table.
  static AW_SHARED_CODE void decode_fp4(generic::Run& values) {
    AW_UNROLL_EVERYWHERE
    for (generic::Pack& pack : values.pack) {
      const generic::Pack code = pack < 8 ? pack : pack - 8;
      const generic::Pack size = code < 4 ? code * 0.5F : code < 6 ? code - 2 : code * 2 - 8;
      pack = pack < 8 ? size : -size;
    }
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
            [&](int lane, float& part) { part += s.partial_sum<T, PlainMemory>(token, row, lane, vector_length); },
            sum);
        Kokkos::single(Kokkos::PerThread(team), [&] { s.store_candidate<PlainMemory>(token, place, row, sum); });
      });
    }
  }
};

namespace {

std::vector<Variant> products() {
  return generic_shell_variants<Quantised>([](const Operands& op, auto launch) {
    with_half_type(op.x.dtype(), [&](auto half) {
      op.format == Format::int8 && !op.has_groups() ? launch(half, PlainCodes<std::int8_t>{})
                                                    : launch(half, GroupedCodes{});
    });
  });
}

void select(const Stream& stream, const Selection& selection, DType half) {
  with_half_type(
      half, [&](auto type) { generic::launch(stream, selection.m(), GenericCandidates<decltype(type)>{selection}); });
  generic::launch_each(stream, selection);
}

}  // namespace
}  // namespace gemm

template <>
std::vector<Variant> generic_variants<gemm::Quantised>() {
  return gemm::permuting(gemm::products(), generic::launch_each<gemm::Gather>);
}

template <>
std::vector<Variant> generic_variants<gemm::TopK>() {
  std::vector<Variant> variants = gemm::products();
  for (Variant& variant : variants) variant = gemm::selecting(variant, gemm::generic_span, gemm::select);
  return gemm::permuting(variants, generic::launch_each<gemm::Gather>);
}

}  // namespace anywarp
