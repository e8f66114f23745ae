// The layer for experts with a few rows each, on the skinny GEMM.

#include "kernels/gemm/tile/skinny.hpp"
#include "kernels/gemm/tile/skinny_quantised.hpp"
#include "kernels/moe/tile_rows.hpp"

namespace anywarp::moe {
namespace {

namespace tiled = gemm::tiled;

template <class Step>
using Kernel = tiled::Skinny<Step, /*is_ragged=*/true>;

struct SkinnyTier : TileRows {
  static constexpr Tokens tokens = Tokens::gathered;

  template <class Step>
  static void launch(const gemm::Operands& op, const LaunchContext& context) {
    Kernel<Step>::launch(context, op, /*is_early=*/!op.x_rows.present());
  }

  template <class T, int bits>
  static void launch_quantised(const gemm::Operands& op, const LaunchContext& context) {
    using Wide = tiled::SkinnyWideGroups<T, bits>;
    Wide::takes(op) ? launch<Wide>(op, context) : launch<tiled::SkinnyNarrowGroups<T, bits>>(op, context);
  }

  static void multiply(const gemm::Operands& op, const LaunchContext& context) {
    with_half_type(op.x.dtype(), [&](auto half) {
      using T = decltype(half);
      if (op.format == gemm::Format::half) return launch<tiled::SkinnyHalves<T>>(op, context);
      bits_of(op.format) == 8 ? launch_quantised<T, 8>(op, context) : launch_quantised<T, 4>(op, context);
    });
  }
};

const char* declines(const Moe& op) {
  const Layer layer(op, SkinnyTier::tokens);
  const char* reason = tiled::skinny_declines(layer.product(true));
  return reason != nullptr ? reason : tiled::skinny_declines(layer.product(false));
}

}  // namespace

bool suits_skinny(const Moe& op, int rows) {
  return op.expert_ids.elements() <= rows * op.up.shape(0) && declines(op) == nullptr;
}

Variant skinny_variant() {
  Variant variant;
  variant.name = "tile.skinny";
  variant.shared_bytes = Kernel<tiled::SkinnyHalves<F16>>::shared_bytes;
  variant.declines = [](const Moe& op) { return declines(op); };
  variant.suits = [](const Moe& op, const DeviceInfo& /*device*/) {
    return suits_skinny(op, size_of(op.up.dtype()) == 1 ? 8 : 6);
  };
  return layer_variant<SkinnyTier>(variant);
}

}  // namespace anywarp::moe
