#include "backends/kokkos/each.hpp"
#include "kernels/rope/problem.hpp"
#include "kernels/tiers.hpp"

namespace anywarp {

template <>
std::vector<Variant> generic_variants<Rope>() {
  Variant variant = generic::make_variant<Rope>("generic.pairs");
  variant.launch = [](const Rope& op, const LaunchContext& context) {
    with_half_type(op.k.dtype(),
                   [&](auto half) { generic::launch_each(context.stream, rope::Pairs<decltype(half)>::of(op)); });
  };
  return {variant};
}

}  // namespace anywarp
