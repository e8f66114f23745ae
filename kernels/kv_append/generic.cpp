#include "backends/kokkos/each.hpp"
#include "kernels/kv_append/problem.hpp"
#include "kernels/tiers.hpp"

namespace anywarp {

template <>
std::vector<Variant> generic_variants<KvAppend>() {
  Variant variant = generic::make_variant<KvAppend>("generic.pieces");
  variant.launch = [](const KvAppend& op, const LaunchContext& context) {
    with_half_type(op.k.dtype(),
                   [&](auto half) { generic::launch_each(context.stream, kv_append::Pieces<decltype(half)>::of(op)); });
  };
  return {variant};
}

}  // namespace anywarp
