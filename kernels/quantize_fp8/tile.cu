#include "backends/tile/global.hpp"
#include "backends/tile/warp.hpp"
#include "kernels/quantize_fp8/problem.hpp"
#include "kernels/tiers.hpp"

namespace anywarp {
namespace quantize_fp8 {

/// A block holds 128 x 128 values in registers, so that they are read once. Sixteen lanes share a row.
template <class T>
struct TileKernel {
  static constexpr int rows = 128, row_lanes = block_columns / piece_columns;
  static constexpr int threads = 512, blocks_per_multiprocessor = 1, warps = threads / tile::lanes,
                       shared_bytes = 4 * warps;
  static constexpr int row_step = threads / row_lanes, passes = rows / row_step;
  using Arguments = Problem<T, tile::GlobalMemory>;

  static AW_DEVICE void run(const Arguments& p) {
    const int across = ceil_div(p.columns, +block_columns);
    const int down = ceil_div(p.rows, +rows);
    const int block_column = simt::block_index() % across;
    const int block_row = simt::block_index() / across % down;
    const int group = simt::block_index() / across / down;
    if (p.aligned && (block_column + 1) * block_columns <= p.columns) {
      quantize<true>(p, group, block_row, block_column);
    } else {
      quantize<false>(p, group, block_row, block_column);
    }
  }

  static AW_DEVICE u32 largest_of_block(u32 own) {
    own = tile::reduce_warp(own, tile::Max{});
    if (tile::lane_index() == 0) simt::store_shared(4 * tile::warp_index(), own);
    simt::barrier();
    return tile::reduce_lanes<warps - 1>(simt::load_shared<u32>(4 * (tile::lane_index() % warps)), tile::Max{});
  }

  template <bool whole>
  static AW_DEVICE void quantize(const Arguments& p, int group, int block_row, int block_column) {
    const int first_row = block_row * rows + simt::thread_index() / row_lanes;
    const int lane = simt::thread_index() % row_lanes;
    const int column = block_column * block_columns + lane * piece_columns;
    Piece<T> pieces[passes];
    AW_UNROLL
    for (int pass = 0; pass < passes; ++pass) {
      // Dead rows repeat the last live one, which changes no maximum.
      pieces[pass] = p.template load<whole>(group, lesser(first_row + pass * row_step, p.rows - 1), column);
    }
    u32 largest[passes];
    u32 overall = 0;
    AW_UNROLL
    for (int pass = 0; pass < passes; ++pass) {
      largest[pass] = pieces[pass].largest_magnitude();
      overall = greater(overall, largest[pass]);
    }
    if (p.block_rows > 1) {
      overall = largest_of_block(overall);
      if (simt::thread_index() == 0) p.store_scale(group, block_row, block_column, overall);
    }
    u32 own_row_largest = 0;
    AW_UNROLL
    for (int pass = 0; pass < passes; ++pass) {
      const int row = first_row + pass * row_step;
      const u32 used = p.block_rows > 1 ? overall : tile::reduce_lanes<row_lanes - 1>(largest[pass], tile::Max{});
      if (row < p.rows) p.template store<whole>(group, row, column, pieces[pass], used);
      if (lane == pass) own_row_largest = used;
    }
    // One lane for each pass, so that the warp divides once.
    const int own_row = first_row + lane * row_step;
    if (p.block_rows == 1 && lane < passes && own_row < p.rows)
      p.store_scale(group, own_row, block_column, own_row_largest);
  }
};

}  // namespace quantize_fp8

template <>
std::vector<Variant> tile_variants<QuantizeFp8>() {
  Variant variant;
  variant.name = "tile.blocks";
  variant.launch = [](const QuantizeFp8& op, const LaunchContext& context) {
    with_float_type(op.x.dtype(), [&](auto type) {
      using Kernel = quantize_fp8::TileKernel<decltype(type)>;
      const auto p = Kernel::Arguments::of(op);
      const i64 blocks =
          p.groups * ceil_div<i64>(p.rows, Kernel::rows) * ceil_div(p.columns, quantize_fp8::block_columns);
      simt::launch<Kernel>(context.stream, blocks, p);
    });
  };
  return {variant};
}

}  // namespace anywarp
