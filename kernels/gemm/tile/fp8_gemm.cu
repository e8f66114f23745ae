// Block-scaled fp8 weights and activations. Each K tile has an accumulator of its own, which is scaled into the total.

#include "backends/tile/k_loop.hpp"
#include "backends/tile/products.hpp"
#include "kernels/gemm/tile/scales.hpp"
#include "kernels/gemm/tile/variants.hpp"

namespace anywarp {
namespace gemm::tiled {

struct TokenScales {
  using Fetched = float;
  using Entry = float;

  const Problem& p;
  Segment segment;
  float product_scale;

  AW_DEVICE float fetch(int token, int k) const {
    return simt::load_global<float>(
        p.x_scale.at(segment.batch, segment.first + lesser(token, segment.end - segment.first - 1), k / scale_block));
  }
  AW_DEVICE float entry(float fetched) const { return fetched * product_scale; }
};

/// One for each row, since gates and their partners lie in different blocks.
struct WeightScales {
  using Fetched = float;
  using Entry = float;

  const Problem& p;
  const Work& work;

  AW_DEVICE float fetch(int place, int k) const {
    if (p.w.scale.data == nullptr) return 1;
    return simt::load_global<float>(
        p.w.scale.at(work.segment.matrix, work.weight_row(p, place) / scale_block, k / scale_block));
  }
  static AW_DEVICE float entry(float fetched) { return fetched; }
};

template <class Preset>
struct BlockFp8Loop {
  using Layout = Preset;
  using Weights = typename Layout::Bytes;
  using Tokens = tile::StagedRows<Layout::bm, Layout::bk, 1, Layout::threads, Layout::stages>;
  using RowFactors = StagedScales<Layout, Layout::bn, scale_block, WeightScales>;
  using TokenFactors = StagedScales<Layout, Layout::bm, scale_block, TokenScales>;
  static constexpr int factors_base = Weights::shared_bytes + Tokens::shared_bytes,
                       block_shift = __builtin_ctz(scale_block);
  static constexpr int weight_bits = 8,
                       shared_bytes = factors_base + RowFactors::shared_bytes + TokenFactors::shared_bytes;
  static_assert(scale_block % Layout::warp_k == 0, "a warp stays in one block");

  static AW_DEVICE void multiply(const Problem& p, const Work& work, typename Layout::Sums& sums) {
    const Layout warp;
    const tile::Fp8Formats formats{p.w.is_fnuz, p.x_is_fnuz};
    Weights weights = warp.bytes(work.weights<8>(p));
    Tokens tokens(work.tokens<8>(p), Weights::shared_bytes);
    RowFactors row_factors({p, work}, work, block_shift, factors_base);
    TokenFactors token_factors({p, work.segment, formats.product_scale()}, work, block_shift,
                               factors_base + RowFactors::shared_bytes);
    const auto multiply_tile = [&](int stage) {
      tile::multiply_fp8<Layout::slabs>(
          sums, weights, stage, tokens.tile(stage), warp.first_token, warp.first_k, formats,
          [&](int row) { return row_factors.at(stage, warp.first_row + row, warp.first_k); },
          [&](int col) { return token_factors.at(stage, warp.first_token + col, warp.first_k); });
    };
    tile::for_each_k_tile<Layout::bk, Layout::stages, /*staggers=*/(Layout::stages > 3)>(
        work.k, p.aligned, multiply_tile, weights, row_factors, token_factors, tokens);
  }
};

inline constexpr NamedTile tuned_fp8_tiles[] = {
#include "fp8_gemm_tiles.inc"
};

struct BlockFp8Family {
  static constexpr const char* prefix = "tile.";
  static constexpr auto tiles =
      gemm_tiles(presets::fp8_gemm, tuned_fp8_tiles,
                 {/*token_bytes=*/1, /*weight_bytes=*/1, /*scale_bytes=*/4, /*may_stream=*/true, /*least_warp_k=*/0,
                  /*most_warp_k=*/scale_block, /*most_sums=*/64});

  static const char* declines(const Operands& /*op*/) { return nullptr; }

  template <class Layout, class Function>
  static void with_loop(const Operands& /*op*/, Function function) {
    function(BlockFp8Loop<Layout>{});
  }
};

}  // namespace gemm::tiled

template <>
std::vector<Variant> tile_variants<gemm::BlockFp8>() {
  return gemm::tiled::family_variants<gemm::tiled::BlockFp8Family>();
}

}  // namespace anywarp
