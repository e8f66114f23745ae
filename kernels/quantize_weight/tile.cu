#include "backends/tile/each.hpp"
#include "backends/tile/warp.hpp"
#include "kernels/quantize_weight/groups.hpp"
#include "kernels/quantize_weight/problem.hpp"
#include "kernels/tiers.hpp"

namespace anywarp {
namespace quantize_weight {

/// One warp a row.
template <class T>
struct TileKernel {
  static constexpr int threads = 256, blocks_per_multiprocessor = 4, shared_bytes = 0;
  static constexpr int rows = threads / tile::lanes;
  using Arguments = Problem<T, tile::GlobalMemory>;

  static AW_DEVICE void run(const Arguments& p) {
    const int row = simt::block_index() * rows + tile::warp_index();
    if (row >= p.w.live) return;
    const int lane = tile::lane_index();
    p.quantize(row, lane, tile::lanes, tile::reduce_warp(p.largest_magnitude(row, lane, tile::lanes), tile::Max{}));
  }
};

}  // namespace quantize_weight

template <>
std::vector<Variant> tile_variants<QuantizeWeight>() {
  Variant variant;
  variant.name = "tile.warp_rows";
  variant.launch = [](const QuantizeWeight& op, const LaunchContext& context) {
    with_float_type(op.w.dtype(), [&](auto type) {
      if (op.bits == 4) return tile::launch_each(context.stream, quantize_weight::Groups<decltype(type)>::of(op));
      using Kernel = quantize_weight::TileKernel<decltype(type)>;
      simt::launch<Kernel>(context.stream, ceil_div<i64>(op.w.shape(0), Kernel::rows), Kernel::Arguments::of(op));
    });
  };
  return {variant};
}

}  // namespace anywarp
