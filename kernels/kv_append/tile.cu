#include "backends/tile/each.hpp"
#include "kernels/kv_append/problem.hpp"
#include "kernels/tiers.hpp"

namespace anywarp {

template <>
std::vector<Variant> tile_variants<KvAppend>() {
  Variant variant;
  variant.name = "tile.pieces";
  variant.launch = [](const KvAppend& op, const LaunchContext& context) {
    with_half_type(op.k.dtype(),
                   [&](auto half) { tile::launch_each(context.stream, kv_append::Pieces<decltype(half)>::of(op)); });
  };
  return {variant};
}

}  // namespace anywarp
