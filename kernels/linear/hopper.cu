#include <algorithm>

#include "kernels/gemm_presets.hpp"
#include "kernels/linear/hopper_kernel.hpp"

namespace anywarp {
namespace linear {
namespace {

/// Of whole clusters.
i64 tiles_of(const HalfTile& tile, const Operands& op) {
  return tile_count({tile.rows * tile.cluster, tile.width}, op.x.shape(0), op.w.shape(0));
}

/// In clocks for each 64 of K: waves of tiles, each held back by its products, or by what it reads from the L2 at about
/// 53 bytes a clock.
i64 estimated_clocks(const HalfTile& tile, const Operands& op, const DeviceInfo& device) {
  const int products = tile.rows * tile.width / 32;
  const int loads = (tile.rows + tile.width / tile.cluster) * sm90::box_row_bytes / 53;
  return ceil_div<i64>(tiles_of(tile, op), device.multiprocessors / tile.cluster) * greater(products, loads);
}

bool is_quickest(const HalfTile& tile, const Operands& op, const DeviceInfo& device) {
  return std::none_of(std::begin(presets::linear_native), std::end(presets::linear_native), [&](const HalfTile& other) {
    return estimated_clocks(other, op, device) < estimated_clocks(tile, op, device);
  });
}

template <int preset>
void launch(const Operands& op, const LaunchContext& context) {
  using Kernel = HopperKernel<F16, preset>;
  static constexpr HalfTile tile = Kernel::config;
  HopperArguments arguments{
      sm90::map_matrices(op.x, static_cast<int>(lesser<i64>(tile.rows, op.x.shape(0)))),
      sm90::map_matrices(op.w, Kernel::half),
      {},
      Problem::of(op),
      static_cast<int>(lesser<i64>(tiles_of(tile, op), context.device.multiprocessors / tile.cluster)),
      op.out.dtype() != DType::f32 && sm90::can_map(op.out) && op.out.shape(1) % 8 == 0,
      op.constant_weights};
  if (arguments.staged_stores)
    arguments.out = sm90::map_matrices(op.out, Kernel::Output::box_rows, Kernel::Output::row_bytes);
  with_half_type(op.x.dtype(), [&](auto half) {
    sm90::launch<HopperKernel<decltype(half), preset>>(context.stream, arguments.clusters * tile.cluster, arguments,
                                                       tile.cluster);
  });
}

}  // namespace
}  // namespace linear

template <>
std::vector<Variant> native_variants<linear::Operands>() {
  using namespace linear;
  return variants_of<std::size(presets::linear_native)>([](auto index) {
    constexpr int preset = decltype(index)::value;
    static constexpr const HalfTile& tile = presets::linear_native[preset];
    Variant variant;
    variant.name = "native.bm_" + std::to_string(tile.rows) + ".bn_" + std::to_string(tile.width) +
                   (tile.cluster == 2 ? ".pair" : "");
    variant.shared_bytes = HopperKernel<F16, preset>::shared_bytes;
    variant.declines = [](const Operands& op) -> const char* {
      if (tiles_of(tile, op) > INT32_MAX / 8) return "it counts tiles in 28 bits";
      return sm90::can_map(op.x) && sm90::can_map(op.w)
                 ? nullptr
                 : "the copy engine needs x and w not empty, with rows that ascend in steps of 16 bytes";
    };
    // Up to 16 tokens, the tile tier's narrow blocks fill the card better.
    variant.suits = [](const Operands& op, const DeviceInfo& device) {
      return op.x.shape(0) > 16 && is_quickest(tile, op, device);
    };
    variant.launch = launch<preset>;
    return variant;
  });
}

}  // namespace anywarp
