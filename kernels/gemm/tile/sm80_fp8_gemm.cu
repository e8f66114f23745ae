#include "kernels/gemm/tile/skinny.hpp"

namespace anywarp::gemm::tiled {

Variant skinny_fp8_variant() {
  using Kernel = Skinny<SkinnyBlockFp8, /*is_ragged=*/false>;
  Variant variant;
  variant.name = "tile.skinny";
  variant.shared_bytes = Kernel::shared_bytes;
  variant.declines = [](const Operands& op) { return skinny_declines(op); };
  variant.suits = [](const Operands& op, const DeviceInfo& device) { return suits_skinny_fp8(op, device); };
  variant.launch = [](const Operands& op, const LaunchContext& context) { Kernel::launch(context, op); };
  return variant;
}

}  // namespace anywarp::gemm::tiled
