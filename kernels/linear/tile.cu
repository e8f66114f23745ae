#include "backends/block_order.hpp"
#include "backends/tile/k_loop.hpp"
#include "backends/tile/products.hpp"
#include "kernels/gemm_layout.hpp"
#include "kernels/linear/problem.hpp"
#include "kernels/tuned_tiles.hpp"
#include "presets.hpp"

namespace anywarp {
namespace linear {

inline constexpr NamedTile tuned[] = {
#include "linear_tiles.inc"
};
inline constexpr auto tiles =
    gemm_tiles(presets::linear, tuned,
               {/*token_bytes=*/2, /*weight_bytes=*/2, /*row_atoms=*/2, /*most_warp_extent=*/0, /*most_sums=*/128});

/// A block's weights come in two halves: the gates and their partners, or simply one stretch of rows after another.
/// Each warp takes the same rows of both, and so a lane holds both sums of a gated output.
template <class T, int preset>
struct TileKernel {
  static constexpr GemmTile config = tiles.tiles[preset];
  using Layout = GemmLayout<TileKernel>;
  using Sums = typename Layout::Sums;
  static constexpr int half_rows = Layout::bn / 2, half_atoms = Sums::row_atoms / 2, half_held = Sums::held_rows / 2;
  static_assert(!Layout::streams && Sums::row_atoms % 2 == 0);
  using Weights = tile::StagedHalves<T, half_rows, Layout::bk, Layout::threads, Layout::stages>;
  using Tokens = tile::StagedHalves<T, Layout::bm, Layout::bk, Layout::threads, Layout::stages>;
  static constexpr int threads = Layout::threads, blocks_per_multiprocessor = config.blocks_per_multiprocessor;
  static constexpr int shared_bytes = greater(2 * Weights::shared_bytes + Tokens::shared_bytes, Layout::merge_bytes);

  static AW_DEVICE void run(const Problem& p) {
    const int columns = p.gated ? half_rows : Layout::bn;
    const TileIndex block = banded_tile(simt::block_index(), ceil_div(p.m(), +Layout::bm), ceil_div(p.n, columns));
    const int first_n = block.n * columns;
    const Layout warp;
    const int first_row = warp.first_row / 2;
    Weights gates(p.w.from(first_n), 0);
    Weights partners(p.w.from(first_n + (p.gated ? p.n : half_rows)), Weights::shared_bytes);
    Tokens tokens(p.x.from(block.m * Layout::bm), 2 * Weights::shared_bytes);
    Sums sums;
    const auto multiply_into = [&](Sums& target, int stage) {
      const auto load = [&](int atom, int chunk, auto& a) {
        tile::load_a<tile::Atom>(tile::lane_index(), atom < half_atoms ? gates.tile(stage) : partners.tile(stage),
                                 first_row + atom % half_atoms * tile::Atom::rows, chunk, a);
      };
      tile::multiply_by_halves<tile::Unit<T>, Layout::warp_k / 8>(target, load, tokens.tile(stage), warp.first_token,
                                                                  warp.first_k / 8);
    };
    const auto multiply = [&](int stage) {
      if constexpr (Tokens::rescaled) {
        Sums scaled;
        multiply_into(scaled, stage);
        sums.add_scaled(
            scaled,
            [&](int held) {
              const int row = first_row + Sums::row(held % half_held);
              return held < half_held ? gates.factor(stage, row) : partners.factor(stage, row);
            },
            [&](int col) { return tokens.factor(stage, warp.first_token + col); });
      } else {
        multiply_into(sums, stage);
      }
    };
    tile::for_each_k_tile<Layout::bk, Layout::stages>(p.k, p.aligned, multiply, gates, partners, tokens);
    if (warp.merge(sums)) store(p, sums, block.m * Layout::bm + warp.first_token, first_n + first_row);
  }

  static AW_DEVICE void store(const Problem& p, Sums& sums, int first_m, int first_n) {
    AW_UNROLL
    for (int held = 0; held < Sums::held_rows; ++held) {
      const bool second = held >= half_held;
      const int n = first_n + Sums::row(held % half_held) + (second ? half_rows : 0);
      if (n >= p.n || (second && p.gated)) continue;
      const float bias = p.bias.at<tile::GlobalMemory>(n);
      if (p.curve.smooth) {
        sums.for_each_in_row(held, [&](int /*col*/, float& sum) { sum = p.curve.curved(sum + bias); });
      } else {
        sums.for_each_in_row(held, [&](int /*col*/, float& sum) { sum = p.curve.clipped(sum + bias); });
      }
      if (!second && p.gated) sums.multiply_rows(held, held + half_held);
      with_output_type(p.out.dtype, [&](auto type) {
        auto* column = static_cast<decltype(type)*>(p.out.data) + first_m * p.out.stride + n;
        sums.for_each_in_row(held, [&](int col, float sum) {
          if (first_m + col < p.m())
            tile::GlobalMemory::store(column + col * p.out.stride, narrow<decltype(type)>(sum));
        });
      });
    }
  }

  template <class Function>
  static AW_DEVICE void with_output_type(DType dtype, Function function) {
    if (dtype == DType::f32) {
      function(float{});
    } else {
      function(T{});
    }
  }
};

template <int preset>
Variant tile_variant() {
  static constexpr const GemmTile& config = tiles.tiles[preset];
  Variant variant;
  variant.name = variant_name(config);
  variant.shared_bytes = greater(TileKernel<F16, preset>::shared_bytes, TileKernel<BF16, preset>::shared_bytes);
  variant.suits = [](const Operands& op, const DeviceInfo& device) {
    return preset_suits(config, op.x.shape(0), op.w.shape(0), device);
  };
  variant.launch = [](const Operands& op, const LaunchContext& context) {
    with_half_type(op.x.dtype(), [&](auto half) {
      simt::launch<TileKernel<decltype(half), preset>>(
          context.stream, tile_count(config.block, op.x.shape(0), op.w.shape(0)), Problem::of(op));
    });
  };
  return variant;
}

}  // namespace linear

template <>
std::vector<Variant> tile_variants<linear::Operands>() {
  return gemm_tile_variants<linear::tiles>([](auto preset) { return linear::tile_variant<decltype(preset)::value>(); });
}

}  // namespace anywarp
