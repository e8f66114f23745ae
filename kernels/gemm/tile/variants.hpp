#pragma once

// From a family to its variants. A family has its `tiles`, the scheduler of its `Rows`, the `prefix` of its names,
// `declines(operands)`, and `with_kernel<Layout>(operands, function)`, which passes `function` the Kernel for them.

#include "kernels/gemm/tile/cost.hpp"
#include "kernels/gemm/tile/kernel.hpp"
#include "kernels/tuned_tiles.hpp"

namespace anywarp::gemm::tiled {

/// Everything but the kernel.
inline Variant described(const GemmTile* tile, const GemmTile* end_of_presets) {
  Variant variant;
  // The first that beats all later ones is the best, and so it is of those that a limit on shared memory leaves.
  variant.suits = [=](const Operands& op, const DeviceInfo& device) {
    const double own = CostModel(*tile, op, device).best_time();
    return std::all_of(lesser(tile + 1, end_of_presets), end_of_presets,
                       [&](const GemmTile& later) { return own <= CostModel(later, op, device).best_time(); });
  };
  variant.workspace_bytes = [=](const Operands& op) {
    const auto parts = static_cast<int>(lesser<i64>(ceil_div<i64>(op.k(), tile->block.k), most_parts));
    return parts > 1 ? lesser(partial_bytes(op, tile->block, {0, parts}), most_partial_bytes) : 0;
  };
  variant.uses_workspace = [=](const Operands& op, const DeviceInfo& device) {
    return CostModel(*tile, op, device).best_split().parts > 1;
  };
  variant.needs_workspace = [](OpRef /*op*/) { return false; };
  return variant;
}

/// Only a family's presets are ever a default.
template <class Family>
std::vector<Variant> family_variants() {
  return variants_of<Family::tiles.count>([](auto index) {
    static constexpr int place = decltype(index)::value;
    static constexpr const GemmTile* tile = &Family::tiles.tiles[place];
    Variant variant = described(tile, Family::tiles.tiles + Family::tiles.presets);
    variant.name = Family::prefix + variant_name(*tile);
    variant.opt_in = place >= Family::tiles.presets;
    if constexpr (tile->stages == 0) {
      variant.declines = [](OpRef /*op*/) {
        return "no split of this tile among its warps fits this platform's MMAs and registers";
      };
    } else {
      using Own = Layout<Family, place>;
      const auto shared_bytes = [](const Operands& op) {
        std::size_t bytes = 0;
        Family::template with_kernel<Own>(op, [&](auto kernel) { bytes = decltype(kernel)::shared_bytes; });
        return bytes;
      };
      variant.shared_bytes = shared_bytes({});
      variant.shared_bytes_for = shared_bytes;
      variant.declines = [](const Operands& op) { return Family::declines(op); };
      variant.launch = [](const Operands& op, const LaunchContext& context) {
        const Split split = CostModel(*tile, op, context.device).best_split(context.workspace.bytes > 0);
        Family::template with_kernel<Own>(
            op, [&](auto kernel) { decltype(kernel)::launch(context.stream, op, split, context.workspace.data); });
      };
    }
    return variant;
  });
}

}  // namespace anywarp::gemm::tiled
