#include "backends/kokkos/each.hpp"
#include "kernels/rope/problem.hpp"
#include "kernels/tiers.hpp"

namespace anywarp {

template <>
std::vector<Variant> generic_variants<Rope>() {
  Variant variant = generic::make_variant<Rope>("generic.pairs");
  variant.launch = [](const Rope& op, const LaunchContext& context) {
    rope::with_pairs(op, [&](const auto& pairs) { generic::launch_each(context.stream, pairs); });
  };
  return {variant};
}

}  // namespace anywarp
