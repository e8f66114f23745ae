#include "backends/tile/each.hpp"
#include "kernels/rope/problem.hpp"
#include "kernels/tiers.hpp"

namespace anywarp {

template <>
std::vector<Variant> tile_variants<Rope>() {
  Variant variant;
  variant.name = "tile.pairs";
  variant.launch = [](const Rope& op, const LaunchContext& context) {
    with_half_type(op.k.dtype(),
                   [&](auto half) { tile::launch_each(context.stream, rope::Pairs<decltype(half)>::of(op)); });
  };
  return {variant};
}

}  // namespace anywarp
