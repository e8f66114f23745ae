#include "kernels/gemm/sm90/block_fp8_loop.hpp"
#include "kernels/gemm/sm90/variants.hpp"
#include "kernels/gemm/tile/skinny_variants.hpp"

namespace anywarp {

template <>
std::vector<Variant> native_variants<gemm::BlockFp8>() {
  using presets::native_gemm::fp8_gemm;
  return variants_of<std::size(fp8_gemm)>([](auto index) {
    static constexpr const WarpgroupGemm& tile = fp8_gemm[decltype(index)::value];
    using Loop = gemm::BlockFp8Loop<tile.width, tile.parts, tile.options>;
    Variant variant = gemm::shell_variant(tile, std::begin(fp8_gemm), std::end(fp8_gemm), gemm::launch_shell<Loop>);
    variant.suits = [is_best = variant.suits](const gemm::Operands& op, const DeviceInfo& device) {
      return !gemm::tiled::suits_skinny_fp8(op, device) && is_best(OpRef{&op}, device);
    };
    return variant;
  });
}

}  // namespace anywarp
