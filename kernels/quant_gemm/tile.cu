// The weights are the matrix unit's A operand and the tokens its B, since B is the narrow side of every unit.

#include "backends/block_order.hpp"
#include "backends/tile/k_loop.hpp"
#include "backends/tile/products.hpp"
#include "backends/tile/sources.hpp"
#include "kernels/gemm_presets.hpp"
#include "kernels/quant_gemm/problem.hpp"
#include "presets.hpp"

namespace anywarp {
namespace quant_gemm {

template <class T, int preset>
struct TileKernel {
  static constexpr GemmTile config = presets::quant_gemm[preset];
  static constexpr int bm = config.block.m, bn = config.block.n, bk = config.block.k, stages = config.stages;
  static constexpr int warps_m = config.warps.m, warps_n = config.warps.n, warps_k = config.warps.k;
  static constexpr int warp_m = bm / warps_m, warp_n = bn / warps_n, warp_k = bk / warps_k;
  static constexpr bool streams = config.loop == GemmTile::Loop::stream;
  static constexpr int threads = config.warp_count() * tile::lanes;
  static constexpr int blocks_per_multiprocessor = config.blocks_per_multiprocessor;

  using Atom = std::conditional_t<streams, tile::StreamAtom, tile::Atom>;
  static constexpr int slabs = warp_k / (16 * Atom::k_groups);
  static_assert(warp_n % Atom::rows == 0 && warp_m % Atom::cols == 0 && warp_k % (16 * Atom::k_groups) == 0);
  static_assert(!streams || stages == 2, "registers hold one K tile ahead");

  using Sums = tile::Sums<Atom, warp_n / Atom::rows, warp_m / Atom::cols>;
  using Tokens = tile::StagedHalves<T, bm, bk, threads, stages>;
  using Weights = std::conditional_t<streams, tile::StreamedBytes<Atom, Sums::row_atoms, slabs, bk>,
                                     tile::StagedBytes<Atom, bn, bk, threads, stages>>;
  static constexpr int shared_bytes =
      greater(Weights::shared_bytes + Tokens::shared_bytes, Sums::merge_bytes(warps_k, warps_m* warps_n));

  static AW_DEVICE void run(const Problem& p) {
    const TileIndex block = banded_tile<8>(simt::block_index(), ceil_div(p.m(), +bm), ceil_div(p.n(), +bn));
    const int warp_tile = tile::warp_index() % (warps_m * warps_n);
    const int k_part = warps_k == 1 ? 0 : tile::warp_index() / (warps_m * warps_n);
    const int first_row = warp_tile % warps_n * warp_n;
    const int first_token = warp_tile / warps_n * warp_m;

    Weights weights(p.w.from(block.n * bn), 0, first_row, k_part * warp_k / 16);
    Tokens tokens(p.x.from(block.m * bm), Weights::shared_bytes);
    Sums sums;
    const auto multiply = [&](int stage) {
      tile::multiply_int8_by_halves<T, slabs>(sums, weights, tokens, stage, first_token, k_part * warp_k);
    };
    tile::for_each_k_tile<bk, stages>(p.k, p.aligned, multiply, tokens, weights);

    if (sums.template merge_k_parts<warps_k, warps_m * warps_n>(k_part, warp_tile)) {
      store(p, sums, block.m * bm + first_token, block.n * bn + first_row);
    }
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
  static constexpr const GemmTile& config = presets::quant_gemm[preset];
  Variant variant;
  variant.name = variant_name(config);
  variant.shared_bytes = greater(TileKernel<F16, preset>::shared_bytes, TileKernel<BF16, preset>::shared_bytes);
  variant.suits = [](const QuantGemm& op, const DeviceInfo& device) {
    return preset_suits(config, op.out.shape(0), op.out.shape(1), device);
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

}  // namespace quant_gemm

template <>
std::vector<Variant> tile_variants<QuantGemm>() {
  return variants_of<std::size(presets::quant_gemm)>(
      [](auto preset) { return quant_gemm::tile_variant<decltype(preset)::value>(); });
}

}  // namespace anywarp
