#include "isa/sm90.hpp"
#include "kernels/moe_route/warps.hpp"

namespace anywarp {
namespace moe {

/// The choices follow one another, so each one's latency counts: two reductions by the hardware replace ten shuffles.
struct HopperWarp : RoutingWarp {
  static AW_DEVICE Candidate best(Candidate own) {
    const u32 rank = sm90::greatest_of_warp(own.rank);
    return {rank, static_cast<int>(~sm90::greatest_of_warp(own.rank == rank ? ~static_cast<u32>(own.index) : 0))};
  }
};

}  // namespace moe

template <>
std::vector<Variant> native_variants<MoeRoute>() {
  return moe::route_variants<moe::HopperWarp>("native");
}

}  // namespace anywarp
