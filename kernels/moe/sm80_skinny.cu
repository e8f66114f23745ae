// The layer for experts with a few rows each, on the skinny GEMM.

#include "kernels/gemm/tile/skinny.hpp"
#include "kernels/gemm/tile/skinny_fp4.hpp"
#include "kernels/moe/tile_rows.hpp"

namespace anywarp::moe {
namespace {

namespace tiled = gemm::tiled;

template <class Step>
using Kernel = tiled::Skinny<Step, /*is_ragged=*/true>;

/// Lists the tiles, a warp for each, which spares every block of the GEMMs that search. Any further blocks copy x in
/// nibble order.
struct PrepareKernel {
  static constexpr int warps = 4, threads = warps * tile::lanes, blocks_per_multiprocessor = 4, shared_bytes = 0;

  struct Arguments {
    gemm::Scheduler rows;
    Chunk* tiles;
    int tile_count, tile_blocks;
    GlobalRows x;
    Divisor row_chunks;
    Chunk* reordered;
  };

  static void launch(const LaunchContext& context, const Tensor& x, const gemm::Operands& up, bool reorders) {
    const auto tiles = static_cast<int>(tiled::most_ragged_tiles(up, tiled::skinny_tokens));
    const Arguments a{gemm::Problem::of(up).scheduler,
                      static_cast<Chunk*>(context.workspace.data),
                      tiles,
                      ceil_div(tiles, +warps),
                      GlobalRows::of(x),
                      static_cast<int>(x.shape(1) / 8),
                      static_cast<Chunk*>(up.x.data())};
    const i64 copying_blocks = reorders ? ceil_div<i64>(x.elements() / 8, threads) : 0;
    simt::launch<PrepareKernel>(context.stream, a.tile_blocks + copying_blocks, a);
  }

  static AW_DEVICE void run(const Arguments& a) {
    if (simt::block_index() >= a.tile_blocks) {
      const int index = (simt::block_index() - a.tile_blocks) * threads + simt::thread_index();
      if (index / a.row_chunks >= a.x.live) return;
      const auto own = simt::load_global<Chunk>(a.x.row(index / a.row_chunks) + 16 * i64{index % a.row_chunks});
      return simt::store_global(a.reordered + index, tile::in_nibble_order(own));
    }
    const int index = simt::block_index() * warps + tile::warp_index();
    gemm::Segment segment{};
    tiled::with_ragged_tile<tiled::skinny_tokens>(a.rows, index, [&](const gemm::Segment& own) { segment = own; });
    if (index < a.tile_count && tile::lane_index() == 0) simt::store_global(a.tiles + index, bit_cast<Chunk>(segment));
  }
};

template <Tokens given>
struct SkinnyTier : TileRows {
  static constexpr Tokens tokens = given;

  static void prepare(const LaunchContext& context, const Tensor& x, const gemm::Operands& up) {
    PrepareKernel::launch(context, x, up, tokens == Tokens::reordered);
  }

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
    if (tokens == Tokens::reordered) {
      return op.format == gemm::Format::mxfp4 ? launch<tiled::SkinnyFp4<gemm::Format::mxfp4>>(op, context)
                                              : launch<tiled::SkinnyFp4<gemm::Format::nvfp4>>(op, context);
    }
    with_half_type(op.x.dtype(), [&](auto half) {
      using T = decltype(half);
      if (op.format == gemm::Format::half) return launch<tiled::SkinnyHalves<T>>(op, context);
      bits_of(op.format) == 8 ? launch_quantised<T, 8>(op, context) : launch_quantised<T, 4>(op, context);
    });
  }
};

const char* declines(const Moe& op) {
  const Layer layer(op, Tokens::gathered);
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
  variant.workspace_bytes = [](const Moe& op) {
    const Layer layer(op, Tokens::gathered);
    return layer.workspace_bytes() + sizeof(gemm::Segment) * layer.product(true).m();
  };
  variant.launch = [](const Moe& op, const LaunchContext& context) {
    const bool reorders = op.x.dtype() == DType::bf16 && op.up.dtype() == DType::fp4 && op.down.dtype() == DType::fp4;
    reorders ? Layer(op, Tokens::reordered).launch<SkinnyTier<Tokens::reordered>>(context)
             : Layer(op, Tokens::gathered).launch<SkinnyTier<Tokens::gathered>>(context);
  };
  return variant;
}

}  // namespace anywarp::moe
