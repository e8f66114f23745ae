#include "backends/tile/global.hpp"
#include "backends/tile/warp.hpp"
#include "kernels/moe_route/router.hpp"
#include "kernels/tiers.hpp"

namespace anywarp {
namespace moe {

struct RoutingWarp : tile::Warp {
  template <int bit = 1, class T, class Combine>
  static AW_DEVICE T reduce(T value, Combine combine) {
    if constexpr (bit == lanes) {
      return value;
    } else {
      struct Words {
        u32 word[sizeof(T) / 4];
      } other = bit_cast<Words>(value);
      for (u32& word : other.word) word = tile::exchange_xor<bit>(word);
      return reduce<2 * bit>(combine(value, bit_cast<T>(other)), combine);
    }
  }
};

/// A warp to each token.
template <int experts>
struct RouteKernel {
  static constexpr int warps = 4, threads = warps * tile::lanes, blocks_per_multiprocessor = 1, shared_bytes = 0;

  static AW_DEVICE void run(const Routing& routing) {
    const int token = simt::block_index() * warps + tile::warp_index();
    if (token < routing.tokens) Router<RoutingWarp, tile::GlobalMemory, experts / tile::lanes>(routing).route(token);
  }
};

template <int experts>
Variant route_variant() {
  Variant variant;
  variant.name = "tile.experts_" + std::to_string(experts);
  variant.declines = [](const MoeRoute& op) {
    return op.logits.shape(1) <= experts ? nullptr : "it has registers for fewer experts";
  };
  variant.launch = [](const MoeRoute& op, const LaunchContext& context) {
    using Kernel = RouteKernel<experts>;
    simt::launch<Kernel>(context.stream, ceil_div<i64>(op.logits.shape(0), Kernel::warps), Routing::of(op));
  };
  return variant;
}

}  // namespace moe

template <>
std::vector<Variant> tile_variants<MoeRoute>() {
  return {moe::route_variant<256>(), moe::route_variant<moe::most_experts>()};
}

}  // namespace anywarp
