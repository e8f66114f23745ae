#pragma once

// Weights of halves.

#include "backends/tile/products.hpp"
#include "kernels/gemm/tile/layout.hpp"

namespace anywarp::gemm::tiled {

template <class T, class Preset>
struct HalfLoop {
  using Layout = Preset;
  using Atom = typename Layout::Atom;
  using Sums = typename Layout::Sums;
  using Weights = typename Layout::template Halves<T, Layout::bn>;
  using Tokens = typename Layout::template Halves<T, Layout::bm>;
  static constexpr int weight_bits = 16, shared_bytes = Weights::shared_bytes + Tokens::shared_bytes;
  static constexpr auto copying = Layout::interleaved_or(Layout::spread);

  static AW_DEVICE void multiply(const Problem& p, const Work& work, Sums& sums) {
    const Layout warp;
    Weights weights(work.weights<16>(p), 0);
    Tokens tokens(work.tokens<16>(p), Weights::shared_bytes);
    const auto multiply_into = [&](Sums& target, int stage, auto progress) {
      const auto load = [&](int atom, int chunk, auto& a) {
        tile::load_a<Atom>(tile::lane_index(), weights.tile(stage), warp.first_row + atom * Atom::rows, chunk, a);
      };
      tile::multiply_by_halves<tile::Unit<T>, Layout::warp_k / 8, copying>(
          target, load, tokens.tile(stage), warp.first_token, warp.first_k / 8, progress);
    };
    const auto multiply_tile = [&](int stage, auto progress) {
      if constexpr (Tokens::rescaled) {
        Sums scaled;
        multiply_into(scaled, stage, progress);
        sums.add_scaled(
            scaled, [&](int held) { return weights.factor(stage, warp.first_row + Sums::row(held)); },
            [&](int col) { return tokens.factor(stage, warp.first_token + col); });
      } else {
        multiply_into(sums, stage, progress);
      }
    };
    tile::for_each_k_tile<Layout::bk, Layout::stages, copying>(
        work.k, p.aligned, [](int /*step*/) {}, multiply_tile, weights, tokens);
  }
};

}  // namespace anywarp::gemm::tiled
