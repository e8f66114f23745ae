#include "backends/kokkos/space.hpp"
#include "kernels/add_norm/any_row.hpp"
#include "kernels/tiers.hpp"

namespace anywarp {
namespace add_norm {

struct VectorLanes {
  static constexpr int size = generic::lanes;

  const generic::Team& team;

  template <class Function>
  KOKKOS_INLINE_FUNCTION void each(Function function) const {
    Kokkos::parallel_for(Kokkos::ThreadVectorRange(team, +size), function);
  }

  template <class Function>
  KOKKOS_INLINE_FUNCTION FloatPair total(Function function) const {
    using Sums = generic::Totals<2>;
    Sums sums;
    Kokkos::parallel_reduce(
        Kokkos::ThreadVectorRange(team, +size),
        [&](int lane, Sums& own) {
          const FloatPair pair = function(lane);
          own += Sums{{pair.first, pair.second}};
        },
        Kokkos::Sum<Sums>(sums));
    return {sums.value[0], sums.value[1]};
  }
};

/// One thread a row, whose vector lanes share it.
template <class T>
struct GenericKernel {
  static constexpr int vector_length = generic::lanes, team_size = generic::on_gpu ? 256 / vector_length : 1,
                       scratch_bytes = 0;

  Problem p;

  KOKKOS_INLINE_FUNCTION void operator()(const generic::Team& team) const {
    const i64 row = i64{team.league_rank()} * team_size + team.team_rank();
    if (row < p.rows) AnyRow<T, PlainMemory>(p, static_cast<int>(row)).normalise(VectorLanes{team});
  }
};

}  // namespace add_norm

template <>
std::vector<Variant> generic_variants<AddNorm>() {
  Variant variant = generic::make_variant<AddNorm>("generic.thread_rows");
  variant.launch = [](const AddNorm& op, const LaunchContext& context) {
    with_half_type(add_norm::half_type(op), [&](auto half) {
      using Kernel = add_norm::GenericKernel<decltype(half)>;
      generic::launch(context.stream, ceil_div<i64>(add_norm::rows_of(op), Kernel::team_size),
                      Kernel{add_norm::Problem::of(op)});
    });
  };
  return {variant};
}

}  // namespace anywarp
