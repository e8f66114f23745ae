#include "kernels/gemm/sm90/block_fp8_loop.hpp"
#include "kernels/gemm/sm90/swapped_fp8_loop.hpp"
#include "kernels/gemm/sm90/variants.hpp"

namespace anywarp {

template <>
std::vector<Variant> native_variants<gemm::BlockFp8>() {
  using presets::native_gemm::fp8_gemm;
  std::vector<Variant> all = variants_of<std::size(fp8_gemm)>([](auto index) {
    static constexpr const WarpgroupGemm& tile = fp8_gemm[decltype(index)::value];
    using Loop = std::conditional_t<tile.is_swapped(), gemm::SwappedFp8Loop<tile.tokens>,
                                    gemm::BlockFp8Loop<tile.width, tile.parts, tile.options>>;
    return gemm::shell_variant(tile, std::begin(fp8_gemm), std::end(fp8_gemm), gemm::launch_shell<Loop>);
  });
  all.insert(all.begin(), gemm::native_skinny_variant());
  return all;
}

}  // namespace anywarp
