#include "backends/kokkos/space.hpp"
#include "kernels/fp8_to_fnuz/problem.hpp"
#include "kernels/tiers.hpp"

namespace anywarp {
namespace fp8_to_fnuz {

/// One thread a row, whose vector lanes share it.
struct GenericKernel {
  static constexpr int vector_length = generic::lanes, team_size = generic::on_gpu ? 256 / vector_length : 1,
                       scratch_bytes = 0;

  Problem p;

  KOKKOS_INLINE_FUNCTION void operator()(const generic::Team& team) const {
    Kokkos::parallel_for(Kokkos::ThreadVectorRange(team, +vector_length), [&](int lane) {
      p.convert<PlainMemory>(i64{team.league_rank()} * team_size + team.team_rank(), lane, vector_length);
    });
  }
};

}  // namespace fp8_to_fnuz

template <>
std::vector<Variant> generic_variants<Fp8ToFnuz>() {
  Variant variant = generic::make_variant<Fp8ToFnuz>("generic.thread_rows");
  variant.launch = [](const Fp8ToFnuz& op, const LaunchContext& context) {
    const fp8_to_fnuz::GenericKernel kernel{fp8_to_fnuz::Problem::of(op)};
    generic::launch(context.stream, ceil_div<i64>(kernel.p.rows, fp8_to_fnuz::GenericKernel::team_size), kernel);
  };
  return {variant};
}

}  // namespace anywarp
