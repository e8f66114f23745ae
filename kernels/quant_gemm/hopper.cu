#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/gemm_presets.hpp"
#include "kernels/quant_gemm/hopper_int4.hpp"
#include "kernels/quant_gemm/hopper_kernel.hpp"
#include "kernels/quant_gemm/hopper_nibbles.hpp"
#include "kernels/quant_gemm/hopper_selection.hpp"

namespace anywarp {
namespace quant_gemm {

constexpr const char* needs_maps = "TMA needs x and w not empty, with rows that ascend in steps of 16 bytes";

template <int tokens>
Variant nibble_variant() {
  Variant variant;
  variant.name = "native.nibbles.bm_" + std::to_string(tokens);
  variant.shared_bytes = NibbleKernel<BF16, tokens>::shared_bytes;
  variant.declines = [](const QuantGemm& op) -> const char* {
    if (op.x.shape(0) > tokens) return "it has registers for fewer tokens";
    if (op.w.dtype() != DType::u8) return "it takes 4-bit weights";
    return op.x.shape(1) > 0 && op.x.shape(1) % NibbleShape::span_k == 0 && Problem::of(op).aligned
               ? nullptr
               : "it needs a K that is a multiple of 256, and rows that start on 16 bytes";
  };
  variant.launch = [](const QuantGemm& op, const LaunchContext& context) {
    const NibbleArguments arguments{
        GroupedProblem::of(op),
        static_cast<int>(lesser<i64>(ceil_div<i64>(op.w.shape(0), NibbleShape::rows), context.device.multiprocessors)),
        OutputHint::of(op, context.device, /*streams_weights=*/true), op.constant_weights};
    with_half_type(op.x.dtype(), [&](auto half) {
      sm90::launch<NibbleKernel<decltype(half), tokens>>(context.stream, arguments.blocks, arguments);
    });
  };
  return variant;
}

struct Int4Choice {
  int splits;
  double ns;
};

/// The split of K whose waves end first.
inline Int4Choice int4_choice(const Int4Tile& tile, const QuantGemm& op, const DeviceInfo& device) {
  const i64 tiles = tile_count({tile.tokens, tile.rows}, op.x.shape(0), op.w.shape(0));
  const i64 steps = ceil_div<i64>(op.x.shape(1), Int4Tile::depth);
  Int4Choice best{1, INFINITY};
  for (int splits = 1; splits <= lesser<i64>(Int4Tile::most_splits, steps); ++splits) {
    // A cluster lies within one GPC, so larger ones than pairs leave some SMs idle.
    const i64 resident = greater((device.multiprocessors - (splits > 2 ? 16 : 0)) / splits, 1);
    const double ends_ns = (splits > 1 ? 1900 : 0) + 0.18 * tile.tokens * tile.rows;
    const double ns = static_cast<double>(ceil_div(tiles, resident)) *
                      (static_cast<double>(ceil_div<i64>(steps, splits) * tile.step_ns) + ends_ns);
    if (ns < best.ns) best = {splits, ns};
  }
  return best;
}

template <int preset>
Variant int4_variant() {
  static constexpr const Int4Tile& tile = presets::quant_gemm_int4[preset];
  Variant variant;
  variant.name = "native.int4.bm_" + std::to_string(tile.tokens) + ".bn_" + std::to_string(tile.rows);
  variant.shared_bytes = Int4Kernel<BF16, preset>::shared_bytes;
  variant.declines = [](const QuantGemm& op) -> const char* {
    if (op.w.dtype() != DType::u8) return "it takes 4-bit weights";
    if (tile_count({tile.tokens, tile.rows}, op.x.shape(0), op.w.shape(0)) > INT32_MAX / 16)
      return "it counts tiles in 27 bits";
    return sm90::can_map(op.x) && sm90::can_map(op.w) ? nullptr : needs_maps;
  };
  variant.suits = [](const QuantGemm& op, const DeviceInfo& device) {
    const double own = int4_choice(tile, op, device).ns;
    return std::none_of(std::begin(presets::quant_gemm_int4), std::end(presets::quant_gemm_int4),
                        [&](const Int4Tile& other) { return int4_choice(other, op, device).ns < own; });
  };
  variant.launch = [](const QuantGemm& op, const LaunchContext& context) {
    const i64 m = op.x.shape(0);
    const i64 tiles = tile_count({tile.tokens, tile.rows}, m, op.w.shape(0));
    const int splits = int4_choice(tile, op, context.device).splits;
    const Int4Arguments arguments{
        sm90::map_matrices(op.x, static_cast<int>(lesser<i64>(tile.tokens, m))),
        sm90::map_matrices(op.w, tile.rows, Int4Tile::depth / 2),
        GroupedProblem::of(op),
        static_cast<int>(splits > 1 ? tiles : lesser<i64>(tiles, context.device.multiprocessors)),
        splits,
        OutputHint::of(op, context.device, /*streams_weights=*/m <= tile.tokens),
        op.constant_weights};
    with_half_type(op.x.dtype(), [&](auto half) {
      sm90::launch<Int4Kernel<decltype(half), preset>>(context.stream, arguments.clusters * splits, arguments, splits);
    });
  };
  return variant;
}

/// Of the first `count` presets, the one for many tokens whose waves of tiles end first.
inline int quickest_tall_preset(int count, const QuantGemm& op, const DeviceInfo& device) {
  constexpr int overhead_columns = 16;  // A tile takes as long as so many more would, fitted on an H100.
  int quickest = 0;
  i64 least = std::numeric_limits<i64>::max();
  for (int preset = 0; preset < count; ++preset) {
    const GemmTile::Extents block = presets::quant_gemm_native[preset].block;
    const i64 waves = ceil_div<i64>(tile_count(block, op.x.shape(0), op.w.shape(0)), device.multiprocessors);
    const i64 time = waves * (block.n + overhead_columns);
    if (block.m > 64 && time < least) {
      quickest = preset;
      least = time;
    }
  }
  return quickest;
}

constexpr int product_presets = std::size(presets::quant_gemm_native);
constexpr int topk_presets = 3;  // Those for a head come first.

template <int preset, bool keeps_peaks>
Variant hopper_variant() {
  static constexpr const WarpgroupTile& config = presets::quant_gemm_native[preset];
  Variant variant;
  variant.name = "native." + block_name(config.block);
  variant.shared_bytes = HopperKernel<BF16, preset, keeps_peaks>::shared_bytes;
  variant.declines = [](const QuantGemm& op) {
    if (is_grouped(op)) return needs_row_scales;
    return sm90::can_map(op.x) && sm90::can_map(op.w) ? nullptr : needs_maps;
  };
  variant.suits = [](const QuantGemm& op, const DeviceInfo& device) {
    // Its narrow tiles beat the tile tier's at any N, once the tokens are too many to stream.
    if (Schedule::has_late_blocks(config) && op.x.shape(0) > 16) return op.x.shape(0) <= config.max_m;
    DeviceInfo enough = device;
    if (config.block.m > 64) {
      if (preset != quickest_tall_preset(keeps_peaks ? topk_presets : product_presets, op, device)) return false;
      // On a third of the card, it still beats the tile tier on all of it.
      enough.multiprocessors /= 3;
    }
    return preset_suits(config, op.x.shape(0), op.w.shape(0), enough);
  };
  variant.launch = [](const QuantGemm& op, const LaunchContext& context) {
    const HopperArguments arguments{
        sm90::map_matrices(op.x, static_cast<int>(lesser<i64>(config.block.m, op.x.shape(0)))),
        sm90::map_matrices(op.w, config.block.n / config.consumers),
        Problem::of(op),
        Schedule::of(config, op, context.device),
        OutputHint::of(op, context.device, op.x.shape(0) <= config.block.m),
        op.constant_weights};
    with_half_type(op.x.dtype(), [&](auto half) {
      sm90::launch<HopperKernel<decltype(half), preset, keeps_peaks>>(context.stream, arguments.schedule.blocks(),
                                                                      arguments);
    });
  };
  return variant;
}

}  // namespace quant_gemm

template <>
std::vector<Variant> native_variants<QuantGemm>() {
  using namespace quant_gemm;
  std::vector<Variant> variants =
      variants_of<product_presets>([](auto preset) { return hopper_variant<decltype(preset)::value, false>(); });
  const std::vector<Variant> int4 = variants_of<std::size(presets::quant_gemm_int4)>(
      [](auto preset) { return int4_variant<decltype(preset)::value>(); });
  variants.insert(variants.begin(), int4.begin(), int4.end());
  variants.insert(variants.begin(), {nibble_variant<8>(), nibble_variant<16>()});
  return variants;
}

template <>
std::vector<Variant> native_variants<QuantGemmTopk>() {
  using namespace quant_gemm;
  static_assert(NibbleShape::rows == warp_rows);
  std::vector<Variant> variants =
      variants_of<topk_presets>([](auto preset) { return hopper_variant<decltype(preset)::value, true>(); });
  variants.insert(variants.begin(), {nibble_variant<8>(), nibble_variant<16>()});
  const LaunchSelection select = [](const Stream& stream, const Selection& selection, DType half) {
    with_half_type(half, [&](auto type) {
      sm90::launch<HopperSelectionKernel<decltype(type)>>(stream, selection.m(), selection);
    });
  };
  for (Variant& variant : variants) variant = selecting(variant, warp_rows, select, Summary::words);
  return variants;
}

}  // namespace anywarp
