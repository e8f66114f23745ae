#include "kernels/gemm/sm90/half_loop.hpp"
#include "kernels/gemm/sm90/variants.hpp"

namespace anywarp {

template <>
std::vector<Variant> native_variants<gemm::Halves>() {
  using presets::native_gemm::linear;
  return variants_of<std::size(linear)>([](auto index) {
    static constexpr const WarpgroupGemm& tile = linear[decltype(index)::value];
    using Loop = gemm::HalfLoop<tile.width, tile.is(WarpgroupGemm::paired)>;
    return gemm::shell_variant(tile, std::begin(linear), std::end(linear), gemm::launch_shell<Loop>);
  });
}

}  // namespace anywarp
