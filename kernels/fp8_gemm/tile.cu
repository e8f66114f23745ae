#include "backends/block_order.hpp"
#include "backends/tile/k_loop.hpp"
#include "backends/tile/products.hpp"
#include "kernels/fp8_gemm/problem.hpp"
#include "kernels/gemm_layout.hpp"
#include "kernels/tuned_tiles.hpp"
#include "presets.hpp"

namespace anywarp {
namespace fp8_gemm {

inline constexpr NamedTile tuned[] = {
#include "fp8_gemm_tiles.inc"
};
inline constexpr auto tiles = gemm_tiles(
    presets::fp8_gemm, tuned,
    {/*token_bytes=*/1, /*weight_bytes=*/1, /*row_atoms=*/1, /*most_warp_extent=*/scale_block, /*most_sums=*/64});

/// A source of the K loop: a_scale · b_scale for each token and each block of scales that a K tile touches.
template <class Layout>
class StagedFactors {
 public:
  static constexpr int n_blocks = ceil_div(+Layout::bn, +scale_block), k_blocks = ceil_div(+Layout::bk, +scale_block);
  static constexpr int count = Layout::bm * n_blocks * k_blocks, shared_bytes = 4 * count * Layout::stages;
  static_assert(count <= Layout::threads, "a thread fetches one factor");
  static_assert(scale_block % Layout::warp_n == 0 && scale_block % Layout::warp_k == 0, "a warp stays in one block");
  static_assert(Layout::bn % scale_block == 0 || scale_block % Layout::bn == 0);

  AW_DEVICE StagedFactors(const Problem& p, const Segment& segment, int first_n, int shared_base, float product_scale)
      : p_(p), base_(shared_base), product_scale_(product_scale) {
    const int own = simt::thread_index() % count;
    a_ = p.a_scale.at(segment.batch, lesser(segment.first + own % Layout::bm, segment.end - 1));
    b_ =
        p.b_scale.at(segment.group, lesser(first_n + own / Layout::bm % n_blocks * scale_block, p.n - 1) / scale_block);
  }

  AW_DEVICE void start(int /*stage*/, int step) {
    if (simt::thread_index() >= count) return;
    const int own_k = step * Layout::bk + simt::thread_index() / (Layout::bm * n_blocks) * scale_block;
    const int block = lesser(own_k, p_.k - 1) / scale_block;
    a_value_ = simt::load_global<float>(a_ + block * p_.a_scale.column_pitch);
    b_value_ = simt::load_global<float>(b_ + block * p_.b_scale.column_pitch);
    live_ = own_k < p_.k;
  }
  AW_DEVICE void finish(int stage) const {
    if (simt::thread_index() >= count) return;
    simt::store_shared(base_ + 4 * (stage * count + simt::thread_index()),
                       live_ ? a_value_ * b_value_ * product_scale_ : 0.0F);
  }
  AW_DEVICE void arrive() const {}
  AW_DEVICE void fetch_ragged(int step, int /*k*/) {
    start(0, step);
    finish(0);
  }

  AW_DEVICE float at(int stage, int token, int row, int k) const {
    const int block = k / scale_block * n_blocks + row / scale_block;
    return simt::load_shared<float>(base_ + 4 * (stage * count + block * Layout::bm + token));
  }

 private:
  const Problem& p_;
  int base_;
  float product_scale_;
  const char* a_;
  const char* b_;
  float a_value_ = 0;
  float b_value_ = 0;
  bool live_ = false;
};

template <int preset>
struct TileKernel {
  static constexpr GemmTile config = tiles.tiles[preset];
  using Layout = GemmLayout<TileKernel>;
  using Sums = typename Layout::Sums;
  using Weights = typename Layout::Weights;
  using Tokens = tile::StagedRows<Layout::bm, Layout::bk, 1, Layout::threads, Layout::stages>;
  using Factors = StagedFactors<Layout>;
  static constexpr int threads = Layout::threads, blocks_per_multiprocessor = config.blocks_per_multiprocessor;
  static constexpr int factors_base = Weights::shared_bytes + Tokens::shared_bytes;
  static constexpr int shared_bytes = greater(factors_base + Factors::shared_bytes, Layout::merge_bytes);

  static AW_DEVICE void run(const Problem& p) {
    const int tiles_m = ceil_div(p.m, +Layout::bm);
    const int tiles_n = ceil_div(p.n, +Layout::bn);
    // Without the branch, ptxas spills in the main loop of the largest tile.
    if (simt::opaque(simt::block_index()) * i64{threads} < p.index_count()) {
      p.mark_bad_indices<tile::GlobalMemory>(i64{simt::block_index()} * threads + simt::thread_index(),
                                             i64{p.batches} * tiles_m * tiles_n * threads);
    }
    const TileIndex block = banded_tile(simt::block_index() % (tiles_m * tiles_n), tiles_m, tiles_n);
    p.for_each_segment<tile::GlobalMemory>(simt::block_index() / (tiles_m * tiles_n), block.m * Layout::bm, Layout::bm,
                                           tile::Warp{}, [&](const Segment& segment) {
                                             multiply(p, segment, block.n * Layout::bn);
                                             simt::barrier();  // The next segment refills the tiles.
                                           });
  }

  static AW_DEVICE void multiply(const Problem& p, const Segment& segment, int first_n) {
    const Layout warp;
    const tile::Fp8Formats formats{p.b_is_fnuz, p.a_is_fnuz};
    Weights weights = warp.weights(p.b.rows(segment.group, first_n, p.n));
    Tokens tokens(p.a.rows(segment.batch, segment.first, segment.end), Weights::shared_bytes);
    Factors factors(p, segment, first_n, factors_base, formats.product_scale());
    Sums sums;
    const auto multiply_tile = [&](int stage) {
      const auto factor = [&](int col) {
        return factors.at(stage, warp.first_token + col, warp.first_row, warp.first_k);
      };
      tile::multiply_fp8<Layout::slabs>(sums, weights, stage, tokens.tile(stage), warp.first_token, warp.first_k,
                                        formats, factor);
    };
    tile::for_each_k_tile<Layout::bk, Layout::stages, /*staggers=*/(Layout::stages > 3)>(p.k, p.aligned, multiply_tile,
                                                                                         weights, factors, tokens);

    if (!warp.merge(sums)) return;
    sums.for_each([&](int row, int col, float sum) {
      const int m = segment.first + warp.first_token + col;
      const int n = first_n + warp.first_row + row;
      if (m < segment.end && n < p.n) store_as<tile::GlobalMemory>(p.out_type, p.out.at(segment.batch, m, n), sum);
    });
  }
};

template <int preset>
Variant tile_variant() {
  static constexpr const GemmTile& config = tiles.tiles[preset];
  Variant variant;
  variant.name = variant_name(config);
  variant.shared_bytes = TileKernel<preset>::shared_bytes;
  variant.suits = [](const Operands& op, const DeviceInfo& device) {
    return preset_suits(config, op.group_rows, op.n() * op.runs(), device);
  };
  variant.launch = [](const Operands& op, const LaunchContext& context) {
    simt::launch<TileKernel<preset>>(context.stream, op.batches() * tile_count(config.block, op.m(), op.n()),
                                     Problem::of(op));
  };
  return variant;
}

}  // namespace fp8_gemm

template <>
std::vector<Variant> tile_variants<fp8_gemm::Operands>() {
  return gemm_tile_variants<fp8_gemm::tiles>(
      [](auto preset) { return fp8_gemm::tile_variant<decltype(preset)::value>(); });
}

}  // namespace anywarp
