#include "kernels/moe/tile_rows.hpp"
#include "kernels/tiers.hpp"

namespace anywarp {
namespace moe {

struct HopperTier : TileRows {
  static const BorrowedGemms& gemms() {
    static const BorrowedGemms all(native_variants<gemm::Halves>(), native_variants<gemm::Quantised>());
    return all;
  }
  static void multiply(const gemm::Operands& op, const LaunchContext& context) { gemms().launch(op, context); }
};

}  // namespace moe

template <>
std::vector<Variant> native_variants<Moe>() {
  Variant variant;
  variant.name = "native.sorted";
  variant.shared_bytes = moe::HopperTier::gemms().shared_bytes();
  variant.declines = [](const Moe& op) {
    const moe::Layer layer(op);
    const char* reason = moe::HopperTier::gemms().declines(layer.product(true));
    return reason != nullptr ? reason : moe::HopperTier::gemms().declines(layer.product(false));
  };
  return {moe::layer_variant<moe::HopperTier>(variant)};
}

}  // namespace anywarp
