#include "backends/tile/global.hpp"
#include "backends/tile/warp.hpp"
#include "kernels/fp8_to_fnuz/problem.hpp"
#include "kernels/tiers.hpp"

namespace anywarp {
namespace fp8_to_fnuz {

/// One warp a row.
struct TileKernel {
  static constexpr int threads = 256, blocks_per_multiprocessor = 4, shared_bytes = 0, rows = threads / tile::lanes;

  static AW_DEVICE void run(const Problem& p) {
    p.convert<tile::GlobalMemory>(i64{simt::block_index()} * rows + tile::warp_index(), tile::lane_index(),
                                  tile::lanes);
  }
};

}  // namespace fp8_to_fnuz

template <>
std::vector<Variant> tile_variants<Fp8ToFnuz>() {
  Variant variant;
  variant.name = "tile.warp_rows";
  variant.launch = [](const Fp8ToFnuz& op, const LaunchContext& context) {
    const auto p = fp8_to_fnuz::Problem::of(op);
    simt::launch<fp8_to_fnuz::TileKernel>(context.stream, ceil_div<i64>(p.rows, fp8_to_fnuz::TileKernel::rows), p);
  };
  return {variant};
}

}  // namespace anywarp
