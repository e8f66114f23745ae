#include "kernels/moe_route/warps.hpp"

namespace anywarp {

template <>
std::vector<Variant> tile_variants<MoeRoute>() {
  return moe::route_variants<moe::RoutingWarp>("tile");
}

}  // namespace anywarp
