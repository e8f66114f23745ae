#pragma once

// Block-scaled fp8 weights and activations. Each K tile has an accumulator of its own, which is scaled into the total.

#include "backends/tile/k_loop.hpp"
#include "backends/tile/products.hpp"
#include "kernels/gemm/tile/scales.hpp"

namespace anywarp::gemm::tiled {

/// A token's scales, or a row's: gates and their partners lie in different blocks.
template <bool of_tokens>
struct BlockReader {
  using Fetched = float;
  using Entry = float;

  const Problem& p;
  const Work& work;

  static AW_DEVICE float absent() { return 1; }

  template <class ForEach>
  AW_DEVICE void fetch(int k, ForEach for_each) const {
    const Segment& own = work.segment;
    const MatrixStack& scales = of_tokens ? p.x_scale : p.w.scale;
    const char* first =
        scales.at(of_tokens ? own.batch : own.matrix, 0) + static_cast<u32>(k) / scale_block * scales.column_pitch;
    for_each([&](int place, float earlier) {
      const u32 row = of_tokens ? own.first + lesser(place, own.end - own.first - 1)
                                : static_cast<u32>(work.weight_row(p, place)) / scale_block;
      return of_tokens || scales.data != nullptr ? simt::load_global<float>(first + row * scales.row_pitch) : earlier;
    });
  }

  template <class ForEach>
  AW_DEVICE void convert(ForEach for_each) const {
    const float factor = of_tokens ? tile::Fp8Formats{p.w.is_fnuz, p.x_is_fnuz}.product_scale() : 1;
    for_each([&](float scale) { return scale * factor; });
  }
};

template <class Preset>
struct BlockFp8Loop {
  using Layout = Preset;
  using Weights = typename Layout::Bytes;
  using Tokens = tile::StagedRows<Layout::bm, Layout::bk, 1, Layout::threads, Layout::stages>;
  using RowFactors = StagedScales<Layout, Layout::bn, scale_block, BlockReader<false>>;
  using TokenFactors = StagedScales<Layout, Layout::bm, scale_block, BlockReader<true>>;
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
    TokenFactors token_factors({p, work}, work, block_shift, factors_base + RowFactors::shared_bytes);
    const auto multiply_tile = [&](int stage) {
      tile::multiply_fp8<Layout::slabs>(
          sums, weights, stage, tokens.tile(stage), warp.first_token, warp.first_k, formats,
          [&](int row) { return row_factors.at(stage, warp.first_row + row, warp.first_k); },
          [&](int col) { return token_factors.at(stage, warp.first_token + col, warp.first_k); });
    };
    tile::for_each_k_tile<Layout::bk, Layout::stages, Layout::copies_last>(work.k, p.aligned, multiply_tile, weights,
                                                                           row_factors, token_factors, tokens);
  }
};

}  // namespace anywarp::gemm::tiled
