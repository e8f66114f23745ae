#pragma once

// From Hopper's presets to variants: which takes a problem, which is quickest, and its launch.

#include <algorithm>

#include "kernels/gemm/sm90/shell.hpp"
#include "kernels/gemm/sm90/tiling.hpp"
#include "kernels/gemm_presets.hpp"

namespace anywarp::gemm {

inline constexpr const char* needs_maps =
    "TMA needs both operands not empty, with rows that ascend in steps of 16 bytes";

template <class Loop>
void launch_shell(const WarpgroupGemm& tile, const Operands& op, const LaunchContext& context) {
  Arguments arguments = Tiling(tile, op).arguments(context.device);
  if (arguments.staged_stores) arguments.out = Loop::map_output(op);
  const int cluster = Loop::paired ? 2 : +arguments.grid.splits;
  sm90::launch<Shell<Loop>>(context.stream, arguments.grid.clusters * cluster, arguments, cluster,
                            Loop::Roles::threads_with(tile.consumers()));
}

using LaunchShell = void (*)(const WarpgroupGemm&, const Operands&, const LaunchContext&);

/// For one of the presets from `first` to `end`, which compete to be the default.
inline Variant shell_variant(const WarpgroupGemm& tile, const WarpgroupGemm* first, const WarpgroupGemm* end,
                             LaunchShell launch) {
  Variant variant;
  variant.name = "native.bm_" + std::to_string(tile.tokens) + ".bn_" + std::to_string(tile.parts * tile.width) +
                 (tile.is(WarpgroupGemm::paired) ? ".pair" : "") +
                 (tile.loop == WarpgroupGemm::Loop::block_fp8 && tile.is(WarpgroupGemm::fused) ? ".fused" : "") +
                 (tile.is_swapped() && tile.loop != WarpgroupGemm::Loop::dequantising ? ".swap_ab" : "");
  variant.shared_bytes = Layout::most_bytes;
  variant.declines = [&tile](const Operands& op) {
    return sm90::can_map(op.x) && sm90::can_map(op.w) ? Tiling(tile, op).reason_to_decline() : needs_maps;
  };
  variant.suits = [&tile, first, end](const Operands& op, const DeviceInfo& device) {
    const double own = Tiling(tile, op).best(device).ns;
    return std::none_of(first, end, [&](const WarpgroupGemm& other) {
      const Tiling rival(other, op);
      return rival.reason_to_decline() == nullptr && rival.best(device).ns < own;
    });
  };
  variant.launch = [&tile, launch](const Operands& op, const LaunchContext& context) { launch(tile, op, context); };
  return variant;
}

/// For block fp8: see skinny.hpp.
Variant native_skinny_variant();

}  // namespace anywarp::gemm
