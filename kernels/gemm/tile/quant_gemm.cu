#include "kernels/gemm/permutation.hpp"
#include "kernels/gemm/tile/candidates.hpp"
#include "kernels/gemm/tile/grouped.hpp"
#include "kernels/gemm/tile/int8.hpp"
#include "kernels/gemm/tile/variants.hpp"

namespace anywarp {
namespace gemm::tiled {

inline constexpr NamedTile tuned_int8_tiles[] = {
#include "quant_gemm_tiles.inc"
};
inline constexpr NamedTile tuned_grouped_tiles[] = {
#include "quant_gemm_grouped_tiles.inc"
};

inline bool is_plain_int8(const Operands& op) { return op.format == Format::int8 && !op.has_groups(); }

struct Int8Family {
  using Rows = DenseRows;
  static constexpr const char* prefix = "tile.";
  static constexpr auto tiles =
      gemm_tiles(presets::quant_gemm, tuned_int8_tiles,
                 {/*token_bytes=*/2, /*weight_bytes=*/1, /*scale_bytes=*/0, /*may_stream=*/true, /*least_warp_k=*/0,
                  /*most_warp_k=*/0, /*most_sums=*/128});

  static const char* declines(const Operands& op) {
    return is_plain_int8(op) ? nullptr : "it takes int8 weights with one scale a row and no zero";
  }

  template <class Layout, class Function>
  static void with_kernel(const Operands& op, Function function) {
    with_half_type(op.x.dtype(), [&](auto half) { function(Kernel<Int8Loop<decltype(half), Layout>>{}); });
  }
};

struct GroupedFamily {
  using Rows = DenseRows;
  static constexpr const char* prefix = "tile.grouped.";
  static constexpr auto tiles =
      gemm_tiles(presets::quant_gemm_grouped, tuned_grouped_tiles,
                 {/*token_bytes=*/2, /*weight_bytes=*/1, /*scale_bytes=*/32, /*may_stream=*/false, /*least_warp_k=*/32,
                  /*most_warp_k=*/0, /*most_sums=*/128});

  static const char* declines(const Operands& op) {
    return is_plain_int8(op) ? "it takes 4-bit, fp8 or group-scaled weights" : nullptr;
  }

  template <class Layout, class Function>
  static void with_kernel(const Operands& op, Function function) {
    with_half_type(op.x.dtype(), [&](auto half) {
      bits_of(op.format) == 8 ? function(Kernel<GroupedLoop<decltype(half), 8, Layout>>{})
                              : function(Kernel<GroupedLoop<decltype(half), 4, Layout>>{});
    });
  }
};

inline std::vector<Variant> quantised_variants() {
  std::vector<Variant> variants = family_variants<Int8Family>();
  const std::vector<Variant> grouped = family_variants<GroupedFamily>();
  variants.insert(variants.end(), grouped.begin(), grouped.end());
  return variants;
}

}  // namespace gemm::tiled

template <>
std::vector<Variant> tile_variants<gemm::Quantised>() {
  return gemm::permuting(gemm::tiled::quantised_variants(), tile::launch_each);
}

template <>
std::vector<Variant> tile_variants<gemm::TopK>() {
  std::vector<Variant> variants = gemm::tiled::quantised_variants();
  for (Variant& variant : variants) variant = gemm::selecting(variant, gemm::tiled::run_length, gemm::tiled::select);
  return gemm::permuting(variants, tile::launch_each);
}

}  // namespace anywarp
