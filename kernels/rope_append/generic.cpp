#include "backends/kokkos/each.hpp"
#include "kernels/rope_append/problem.hpp"
#include "kernels/tiers.hpp"

namespace anywarp {

template <>
std::vector<Variant> generic_variants<RopeAppend>() {
  Variant variant = generic::make_variant<RopeAppend>("generic.vectors");
  variant.launch = [](const RopeAppend& op, const LaunchContext& context) {
    with_half_type(op.q.dtype(), [&](auto half) {
      generic::launch_each(context.stream, rope_append::Vectors<decltype(half)>{rope_append::Problem::of(op)});
    });
  };
  return {variant};
}

}  // namespace anywarp
