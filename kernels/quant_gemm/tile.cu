#include "backends/block_order.hpp"
#include "backends/tile/k_loop.hpp"
#include "backends/tile/products.hpp"
#include "kernels/gemm_layout.hpp"
#include "kernels/quant_gemm/grouped_tile.hpp"
#include "kernels/tuned_tiles.hpp"
#include "presets.hpp"

namespace anywarp {
namespace quant_gemm {

inline constexpr NamedTile tuned[] = {
#include "quant_gemm_tiles.inc"
};
inline constexpr auto tiles =
    gemm_tiles(presets::quant_gemm, tuned,
               {/*token_bytes=*/2, /*weight_bytes=*/1, /*row_atoms=*/1, /*most_warp_extent=*/0, /*most_sums=*/128});

template <class T, int preset>
struct TileKernel {
  static constexpr GemmTile config = tiles.tiles[preset];
  using Layout = GemmLayout<TileKernel>;
  using Sums = typename Layout::Sums;
  using Weights = typename Layout::Weights;
  using Tokens = tile::StagedHalves<T, Layout::bm, Layout::bk, Layout::threads, Layout::stages>;
  static constexpr int threads = Layout::threads, blocks_per_multiprocessor = config.blocks_per_multiprocessor;
  static constexpr int shared_bytes = greater(Weights::shared_bytes + Tokens::shared_bytes, Layout::merge_bytes);

  static AW_DEVICE void run(const Problem& p) {
    const TileIndex block =
        banded_tile(simt::block_index(), ceil_div(p.m(), +Layout::bm), ceil_div(p.n(), +Layout::bn));
    const Layout warp;
    Weights weights = warp.weights(p.w.from(block.n * Layout::bn));
    Tokens tokens(p.x.from(block.m * Layout::bm), Weights::shared_bytes);
    Sums sums;
    const auto multiply = [&](int stage) {
      tile::multiply_int8_by_halves<T, Layout::slabs>(sums, weights, tokens, stage, warp.first_token, warp.first_k);
    };
    tile::for_each_k_tile<Layout::bk, Layout::stages>(p.k, p.aligned, multiply, weights, tokens);
    const bool stores = warp.merge(sums);
    const int first_m = block.m * Layout::bm + warp.first_token;
    const int first_n = block.n * Layout::bn + warp.first_row;
    if constexpr (Layout::bm <= most_selecting_tokens) {
      if (p.keeps_peaks() && warp.k_part == 0)
        return store_peaks(p, sums, first_m, first_n, [&](int n) { return p.affine<tile::GlobalMemory>(n); });
    }
    if (stores) store(p, sums, first_m, first_n);
  }

  static AW_DEVICE void store(const Problem& p, Sums& sums, int first_m, int first_n) {
    AW_UNROLL
    for (int held = 0; held < Sums::held_rows; ++held) {
      const int n = first_n + Sums::row(held);
      if (n >= p.n()) continue;
      const Affine affine = p.affine<tile::GlobalMemory>(n);
      sums.for_each_in_row(held, [&](int col, float sum) {
        if (first_m + col < p.m()) p.out.store<T, tile::GlobalMemory>(first_m + col, n, affine(sum));
      });
    }
  }
};

template <int preset>
Variant tile_variant() {
  static constexpr const GemmTile& config = tiles.tiles[preset];
  Variant variant;
  variant.name = variant_name(config);
  variant.shared_bytes = greater(TileKernel<F16, preset>::shared_bytes, TileKernel<BF16, preset>::shared_bytes);
  variant.declines = [](const QuantGemm& op) { return is_grouped(op) ? needs_row_scales : nullptr; };
  variant.suits = [](const QuantGemm& op, const DeviceInfo& device) {
    return preset_suits(config, op.x.shape(0), op.w.shape(0), device);
  };
  variant.launch = [](const QuantGemm& op, const LaunchContext& context) {
    const Problem problem = Problem::of(op);
    with_half_type(op.x.dtype(), [&](auto half) {
      simt::launch<TileKernel<decltype(half), preset>>(context.stream,
                                                       tile_count(config.block, problem.m(), problem.n()), problem);
    });
  };
  return variant;
}

template <int preset>
Variant grouped_variant() {
  static constexpr const GemmTile& config = presets::quant_gemm_grouped[preset];
  Variant variant;
  variant.name = "tile.grouped." + variant_name(config).substr(5);
  variant.shared_bytes = GroupedKernel<BF16, 4, preset>::shared_bytes;
  variant.shared_bytes_for = [](const QuantGemm& op) {
    return op.w.dtype() == DType::u8 ? +GroupedKernel<BF16, 4, preset>::shared_bytes
                                     : +GroupedKernel<BF16, 8, preset>::shared_bytes;
  };
  variant.declines = [](const QuantGemm& op) {
    return is_grouped(op) ? nullptr : "it takes 4-bit or group-scaled weights";
  };
  variant.suits = [](const QuantGemm& op, const DeviceInfo& device) {
    return preset_suits(config, op.x.shape(0), op.w.shape(0), device);
  };
  variant.launch = [](const QuantGemm& op, const LaunchContext& context) {
    const GroupedProblem p = GroupedProblem::of(op);
    const i64 blocks = tile_count(config.block, p.m(), p.n());
    with_half_type(op.x.dtype(), [&](auto half) {
      p.nibbles ? simt::launch<GroupedKernel<decltype(half), 4, preset>>(context.stream, blocks, p)
                : simt::launch<GroupedKernel<decltype(half), 8, preset>>(context.stream, blocks, p);
    });
  };
  return variant;
}

inline void select_by_tiles(const Stream& stream, const Selection& selection, DType half) {
  with_half_type(half, [&](auto type) {
    simt::launch<CandidateKernel<decltype(type)>>(stream, i64{selection.m()} * selection.chosen, selection);
  });
  tile::launch_each(stream, selection);
}

/// `products` begins with the variants of `table`. The last that can select takes the sizes that suit none.
template <std::size_t count>
void add_selecting(std::vector<Variant>& variants, const GemmTile (&table)[count], const Variant* products) {
  for (std::size_t i = 0; i < count; ++i) {
    const int span = atom_shape(table[i].loop == GemmTile::Loop::stream).rows;
    if (table[i].block.m <= most_selecting_tokens) variants.push_back(selecting(products[i], span, select_by_tiles));
  }
  variants.back().suits = nullptr;
}

}  // namespace quant_gemm

template <>
std::vector<Variant> tile_variants<QuantGemm>() {
  std::vector<Variant> variants = gemm_tile_variants<quant_gemm::tiles>(
      [](auto preset) { return quant_gemm::tile_variant<decltype(preset)::value>(); });
  const std::vector<Variant> grouped = variants_of<std::size(presets::quant_gemm_grouped)>(
      [](auto preset) { return quant_gemm::grouped_variant<decltype(preset)::value>(); });
  variants.insert(variants.end(), grouped.begin(), grouped.end());
  return variants;
}

template <>
std::vector<Variant> tile_variants<QuantGemmTopk>() {
  const std::vector<Variant> products = tile_variants<QuantGemm>();
  std::vector<Variant> variants;
  quant_gemm::add_selecting(variants, presets::quant_gemm, products.data());
  quant_gemm::add_selecting(variants, presets::quant_gemm_grouped, &products[quant_gemm::tiles.count]);
  return variants;
}

}  // namespace anywarp
