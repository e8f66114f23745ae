#include "kernels/gemm/tile/half.hpp"
#include "kernels/gemm/tile/variants.hpp"

namespace anywarp {
namespace gemm::tiled {

inline constexpr NamedTile tuned_half_tiles[] = {
#include "linear_tiles.inc"
};

struct HalfFamily {
  using Rows = DenseRows;
  static constexpr const char* prefix = "tile.";
  static constexpr auto tiles =
      gemm_tiles(presets::linear, tuned_half_tiles,
                 {/*token_bytes=*/2, /*weight_bytes=*/2, /*scale_bytes=*/0, /*may_stream=*/false, /*least_warp_k=*/0,
                  /*most_warp_k=*/0, /*most_sums=*/128});

  static const char* declines(const Operands& /*op*/) { return nullptr; }

  template <class Layout, class Function>
  static void with_kernel(const Operands& op, Function function) {
    with_half_type(op.x.dtype(), [&](auto half) { function(Kernel<HalfLoop<decltype(half), Layout>>{}); });
  }
};

}  // namespace gemm::tiled

template <>
std::vector<Variant> tile_variants<gemm::Halves>() {
  return gemm::tiled::family_variants<gemm::tiled::HalfFamily>();
}

}  // namespace anywarp
