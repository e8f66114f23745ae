#include "backends/tile/each.hpp"
#include "kernels/rope/problem.hpp"
#include "kernels/tiers.hpp"

namespace anywarp {

template <>
std::vector<Variant> tile_variants<Rope>() {
  Variant variant;
  variant.name = "tile.pairs";
  variant.launch = [](const Rope& op, const LaunchContext& context) {
    rope::with_pairs(op, [&](const auto& pairs) { tile::launch_each(context.stream, pairs); });
  };
  return {variant};
}

}  // namespace anywarp
