#include "kernels/gemm/sm90/block_fp8_loop.hpp"
#include "kernels/gemm/sm90/swapped_fp8_loop.hpp"
#include "kernels/gemm/sm90/variants.hpp"
#include "kernels/gemm/tile/skinny_variants.hpp"

namespace anywarp {
namespace {

/// The skinny GEMM starts sooner, which counts where nearly every live group has one row.
bool gives_way(const gemm::Operands& op, const DeviceInfo& device) {
  return op.row_map == gemm::RowMap::contiguous && 2 * op.m() <= op.matrices() &&
         gemm::tiled::suits_skinny_fp8(op, device);
}

}  // namespace

template <>
std::vector<Variant> native_variants<gemm::BlockFp8>() {
  using presets::native_gemm::fp8_gemm;
  return variants_of<std::size(fp8_gemm)>([](auto index) {
    static constexpr const WarpgroupGemm& tile = fp8_gemm[decltype(index)::value];
    using Loop = std::conditional_t<tile.is_swapped(), gemm::SwappedFp8Loop<tile.tokens>,
                                    gemm::BlockFp8Loop<tile.width, tile.parts, tile.options>>;
    Variant variant = gemm::shell_variant(tile, std::begin(fp8_gemm), std::end(fp8_gemm), gemm::launch_shell<Loop>);
    variant.suits = [is_best = variant.suits](const gemm::Operands& op, const DeviceInfo& device) {
      return !gives_way(op, device) && is_best(OpRef{&op}, device);
    };
    return variant;
  });
}

}  // namespace anywarp
