#include "kernels/gemm/tile/rescaling_fp8.hpp"
#include "kernels/gemm/tile/skinny_variants.hpp"
#include "kernels/gemm/tile/variants.hpp"

namespace anywarp {
namespace gemm::tiled {

inline constexpr NamedTile tuned_fp8_tiles[] = {
#include "fp8_gemm_tiles.inc"
};

struct BlockFp8Family {
  using Rows = MappedRows;
  static constexpr const char* prefix = "tile.";
  static constexpr auto tiles =
      gemm_tiles(presets::fp8_gemm, tuned_fp8_tiles,
                 {/*token_bytes=*/1, /*weight_bytes=*/1, /*scale_bytes=*/4, /*may_stream=*/true, /*least_warp_k=*/0,
                  /*most_warp_k=*/scale_block, /*most_sums=*/64});

  static const char* declines(const Operands& /*op*/) { return nullptr; }

  template <class Layout, class Function>
  static void with_kernel(const Operands& /*op*/, Function function) {
    constexpr bool is_large = Layout::Sums::registers > 64 && tile::has_async_copies;
    function(Kernel<std::conditional_t<is_large, RescalingFp8Loop<Layout>, BlockFp8Loop<Layout>>>{});
  }
};

}  // namespace gemm::tiled

template <>
std::vector<Variant> tile_variants<gemm::BlockFp8>() {
  std::vector<Variant> variants = gemm::tiled::family_variants<gemm::tiled::BlockFp8Family>();
  if constexpr (tile::has_async_copies) variants.insert(variants.begin(), gemm::tiled::skinny_fp8_variant());
  return variants;
}

}  // namespace anywarp
