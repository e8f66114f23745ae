#include "backends/tile/each.hpp"
#include "kernels/gemm/permutation.hpp"
#include "kernels/gemm/sm90/dequantising_loop.hpp"
#include "kernels/gemm/sm90/nibble_decode.hpp"
#include "kernels/gemm/sm90/topk_selection.hpp"
#include "kernels/gemm/sm90/variants.hpp"

namespace anywarp {
namespace gemm {
namespace {

using presets::native_gemm::quant_gemm;

template <int tokens>
Variant nibble_decode_variant() {
  Variant variant;
  variant.name = "native.nibbles.bm_" + std::to_string(tokens);
  variant.shared_bytes = NibbleDecode<BF16, tokens>::shared_bytes;
  variant.declines = [](const Operands& op) -> const char* {
    if (op.row_map != RowMap::dense) return "it takes one matrix of weights";
    if (op.m() > tokens) return "it has registers for fewer tokens";
    if (bits_of(op.format) != 4 || op.group_size == 0) return "it takes 4 bits in groups";
    return op.k() > 0 && op.k() % NibbleDecodeShape::span_k == 0 && rows_aligned(op.x, 16) && rows_aligned(op.w, 16)
               ? nullptr
               : "it needs a K that is a multiple of 256, and rows that start on 16 bytes";
  };
  // Every block loads all the tokens, and waits for them again at each panel. Past eight, only one full enough pays.
  variant.suits = [](const Operands& op, const DeviceInfo& /*device*/) {
    return op.m() <= 8 || (2 * op.k() >= NibbleDecodeShape::panel_k && op.k() <= NibbleDecodeShape::panel_k);
  };
  variant.launch = [](const Operands& op, const LaunchContext& context) {
    const auto blocks =
        static_cast<int>(lesser<i64>(ceil_div<i64>(op.n(), NibbleDecodeShape::rows), context.device.multiprocessors));
    const NibbleDecodeArguments arguments{Problem::of(op),
                                          blocks,
                                          OutputHint::of(op, context.device, /*streams_weights=*/true),
                                          ScaleCopy::of(op.scale),
                                          ScaleCopy::of(op.zero),
                                          op.constant_weights};
    with_half_type(op.x.dtype(), [&](auto half) {
      sm90::launch<NibbleDecode<decltype(half), tokens>>(context.stream, blocks, arguments);
    });
  };
  return variant;
}

template <int tokens>
void launch_dequantising(const WarpgroupGemm& tile, const Operands& op, const LaunchContext& context) {
  with_half_type(op.x.dtype(),
                 [&](auto half) { launch_shell<DequantisingLoop<decltype(half), tokens>>(tile, op, context); });
}

/// Of the presets with up to `most_tokens`, which come first.
std::vector<Variant> products(int most_tokens) {
  const WarpgroupGemm* end = std::find_if(std::begin(quant_gemm), std::end(quant_gemm),
                                          [&](const WarpgroupGemm& tile) { return tile.tokens > most_tokens; });
  std::vector<Variant> variants = variants_of<std::size(quant_gemm)>([&](auto index) {
    static constexpr const WarpgroupGemm& tile = quant_gemm[decltype(index)::value];
    return shell_variant(tile, quant_gemm, end, launch_dequantising<tile.tokens>);
  });
  variants.resize(end - quant_gemm);
  variants.insert(variants.begin(), {nibble_decode_variant<8>(), nibble_decode_variant<16>()});
  return variants;
}

void select(const Stream& stream, const Selection& selection, DType half) {
  with_half_type(half,
                 [&](auto type) { sm90::launch<SelectionKernel<decltype(type)>>(stream, selection.m(), selection); });
}

}  // namespace
}  // namespace gemm

template <>
std::vector<Variant> native_variants<gemm::Quantised>() {
  return gemm::permuting(gemm::products(INT32_MAX), tile::launch_each);
}

template <>
std::vector<Variant> native_variants<gemm::TopK>() {
  std::vector<Variant> variants = gemm::products(/*most_tokens=*/64);
  for (Variant& variant : variants)
    variant = gemm::selecting(variant, gemm::warp_rows, gemm::select, gemm::Summary::words);
  return gemm::permuting(variants, tile::launch_each);
}

}  // namespace anywarp
