#include "backends/kokkos/each.hpp"
#include "kernels/quantize_weight/groups.hpp"
#include "kernels/quantize_weight/problem.hpp"
#include "kernels/tiers.hpp"

namespace anywarp {
namespace quantize_weight {

/// One thread a row, whose vector lanes share it.
template <class T>
struct GenericKernel {
  static constexpr int vector_length = generic::lanes, scratch_bytes = 0;
  static constexpr int team_size = generic::on_gpu ? 256 / vector_length : 1;

  Problem<T, PlainMemory> p;

  KOKKOS_INLINE_FUNCTION void operator()(const generic::Team& team) const {
    const int row = team.league_rank() * team_size + team.team_rank();
    if (row >= p.w.live) return;
    const auto lanes = Kokkos::ThreadVectorRange(team, +vector_length);
    u32 largest = 0;
    Kokkos::parallel_reduce(
        lanes, [&](int lane, u32& own) { own = greater(own, p.largest_magnitude(row, lane, vector_length)); },
        Kokkos::Max<u32>(largest));
    Kokkos::parallel_for(lanes, [&](int lane) { p.quantize(row, lane, vector_length, largest); });
  }
};

}  // namespace quantize_weight

template <>
std::vector<Variant> generic_variants<QuantizeWeight>() {
  Variant variant = generic::make_variant<QuantizeWeight>("generic.thread_rows");
  variant.launch = [](const QuantizeWeight& op, const LaunchContext& context) {
    with_float_type(op.w.dtype(), [&](auto type) {
      if (op.bits == 4) return generic::launch_each(context.stream, quantize_weight::Groups<decltype(type)>::of(op));
      using Kernel = quantize_weight::GenericKernel<decltype(type)>;
      generic::launch(generic::space_of(context.stream), ceil_div<i64>(op.w.shape(0), Kernel::team_size),
                      Kernel{decltype(Kernel::p)::of(op)});
    });
  };
  return {variant};
}

}  // namespace anywarp
