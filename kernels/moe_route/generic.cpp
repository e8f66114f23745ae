#include "backends/kokkos/each.hpp"
#include "kernels/moe_route/router.hpp"
#include "kernels/tiers.hpp"

namespace anywarp {
namespace moe {

/// An item is a token.
struct RoutedTokens {
  struct Alone : OneLane {
    template <class T, class Combine>
    static AW_SHARED_CODE T reduce(T value, Combine /*combine*/) {
      return value;
    }
    static AW_SHARED_CODE Candidate best(Candidate own) { return own; }
  };

  Routing routing;

  AW_SHARED_CODE i64 count() const { return routing.tokens; }
  template <class Memory>
  AW_SHARED_CODE void apply(i64 token) const {
    Router<Alone, Memory, most_experts>(routing).route(static_cast<int>(token));
  }
};

}  // namespace moe

template <>
std::vector<Variant> generic_variants<MoeRoute>() {
  Variant variant = generic::make_variant<MoeRoute>("generic.tokens");
  variant.launch = [](const MoeRoute& op, const LaunchContext& context) {
    generic::launch_each(context.stream, moe::RoutedTokens{moe::Routing::of(op)});
  };
  return {variant};
}

}  // namespace anywarp
