#include "kernels/gemm/sm90/half_loop.hpp"
#include "kernels/gemm/sm90/swapped_half_loop.hpp"
#include "kernels/gemm/sm90/variants.hpp"

namespace anywarp {
namespace gemm {
namespace {

template <int width, bool paired>
void launch_halves(const WarpgroupGemm& tile, const Operands& op, const LaunchContext& context) {
  // The widest tiles run too long to gain.
  if constexpr (width < 256) {
    const Tiling tiling(tile, op);
    if (op.row_map == RowMap::dense && tiling.stages_stores() && tiling.best(context.device).splits == 1) {
      return with_half_type(
          op.x.dtype(), [&](auto half) { launch_shell<HalfLoop<width, paired, decltype(half)>>(tile, op, context); });
    }
  }
  launch_shell<HalfLoop<width, paired>>(tile, op, context);
}

template <int tokens>
void launch_swapped(const WarpgroupGemm& tile, const Operands& op, const LaunchContext& context) {
  with_half_type(op.x.dtype(),
                 [&](auto half) { launch_shell<SwappedHalfLoop<decltype(half), tokens>>(tile, op, context); });
}

}  // namespace
}  // namespace gemm

template <>
std::vector<Variant> native_variants<gemm::Halves>() {
  using presets::native_gemm::linear;
  return variants_of<std::size(linear)>([](auto index) {
    static constexpr const WarpgroupGemm& tile = linear[decltype(index)::value];
    gemm::LaunchShell launch = nullptr;
    if constexpr (tile.is_swapped()) {
      launch = gemm::launch_swapped<tile.tokens>;
    } else {
      launch = gemm::launch_halves<tile.width, tile.is(WarpgroupGemm::paired)>;
    }
    return gemm::shell_variant(tile, std::begin(linear), std::end(linear), launch);
  });
}

}  // namespace anywarp
