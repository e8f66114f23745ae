#pragma once

// The tile tier's one kernel. A format's main loop has a `Layout`, its `shared_bytes` and `weight_bits`, and a static
// `multiply(problem, work, sums)`.

#include "backends/block_order.hpp"
#include "backends/divisor.hpp"
#include "backends/tile/each.hpp"
#include "kernels/gemm/tile/split_k.hpp"

namespace anywarp::gemm::tiled {

/// Blocks are numbered by part of K, then by batch, then by tile.
struct Launch : Problem {
  RowOrder order;
  Divisor tiles, tiles_n, batches;
  int tiles_m, blocks;
  int part_k;
};

template <class Loop>
class Kernel {
  using Layout = typename Loop::Layout;
  using Atom = typename Layout::Atom;
  using Sums = typename Layout::Sums;
  static constexpr int bm = Layout::bm, bn = Layout::bn, bk = Layout::bk;
  using Output = OutputTile<bm, bn, Layout::warps_k, Layout::threads, Atom::cols, Loop::shared_bytes>;

 public:
  static constexpr int threads = Layout::threads, blocks_per_multiprocessor = Layout::config.blocks_per_multiprocessor;
  static constexpr int shared_bytes = greater(+Loop::shared_bytes, +Output::shared_bytes);

  /// With `parts` over 1, `workspace` has `partial_bytes`.
  static void launch(const Stream& stream, const Operands& op, int parts, void* workspace) {
    const Problem p = Problem::of(op);
    const i64 tiles = ceil_div<i64>(p.m(), bm) * ceil_div<i64>(p.n, bn);
    const i64 blocks = parts * op.batches() * tiles;
    const auto size = [](i64 value) { return static_cast<int>(lesser<i64>(value, INT32_MAX)); };
    Launch launch{p,
                  RowOrder::of(op),
                  size(tiles),
                  size(ceil_div<i64>(p.n, bn)),
                  p.scheduler.batches,
                  size(ceil_div<i64>(p.m(), bm)),
                  size(blocks),
                  size(ceil_div<i64>(p.k, i64{parts} * bk) * bk)};
    if (parts > 1) launch.epilogue = partial_epilogue(op, p.epilogue, workspace);
    simt::launch<Kernel>(stream, blocks, launch);
    if (parts > 1) tile::launch_each(stream, Totals<typename Layout::Family>{p, launch.epilogue.out, parts});
  }

  /// The weights' first lines, where the indices have no say in which those are.
  template <class Function>
  static AW_DEVICE void name_inputs(const Launch& p, Function function) {
    constexpr int line_k = 1024 / Loop::weight_bits, lines = greater(threads / bn, 1);
    const Work work = work_of(p);
    const WeightRows rows = work.weights<Loop::weight_bits>(p);
    const int row = simt::thread_index() / lines;
    const int line = simt::thread_index() % lines;
    if (p.scheduler.row_map == RowMap::dense && row < lesser(+bn, rows.live) && line * line_k < work.k)
      function(rows.row(row) + 128 * line);
  }

  static AW_DEVICE void run(const Launch& p) {
    // Without the branch, ptxas spills in the main loops of the largest tiles.
    if (simt::opaque(simt::block_index()) * i64{threads} < p.scheduler.index_count()) {
      p.mark_bad_rows<tile::GlobalMemory>(i64{simt::block_index()} * threads + simt::thread_index(),
                                          i64{p.blocks} * threads);
    }
    Work work = work_of(p);
    p.scheduler.for_each_segment<tile::GlobalMemory>(work.segment.batch, work.segment.first, bm, tile::Warp{},
                                                     [&](const Segment& segment) {
                                                       work.segment = segment;
                                                       Sums sums;
                                                       Loop::multiply(p, work, sums);
                                                       store(p, work, sums);
                                                       if (p.scheduler.row_map == RowMap::contiguous)
                                                         simt::barrier();  // The next segment refills the tiles.
                                                     });
  }

 private:
  /// As it is when the rows are dense.
  static AW_DEVICE Work work_of(const Launch& p) {
    const int plane = simt::block_index() / p.tiles;
    const TileIndex place = banded_tile(simt::block_index() % p.tiles, p.tiles_m, p.tiles_n);
    const int first_k = plane / p.batches * p.part_k;
    return {
        {plane % p.batches, 0, place.m * bm, p.m()}, p.order, place.n * bn, first_k, lesser(p.part_k, p.k - first_k)};
  }

  static AW_DEVICE void store(const Launch& p, const Work& work, Sums& sums) {
    const Layout warp;
    const bool holds_totals = sums.template merge_k_parts<1, 1>(0, 0);
    Output::store(p, work, simt::block_index() / p.tiles, [&](int first_token) {
      AW_UNROLL
      for (int j = 0; j < Sums::col_atoms; ++j) {
        const int token = warp.first_token + j * Atom::cols - first_token;
        if (!holds_totals || (Output::tokens < bm && (token < 0 || token >= Output::tokens))) continue;
        AW_UNROLL
        for (int r = 0; r < Sums::row_atoms * Atom::values; ++r) {
          const int i = r / Atom::values;
          const int v = r % Atom::values;
          const int row = warp.first_row + Sums::row(i * Atom::c_rows + Atom::c_slot(v));
          simt::store_shared(Output::offset(warp.k_part, token + Atom::c_col(tile::lane_index(), v), row),
                             sums.atom[i][j][v]);
        }
      }
    });
  }
};

}  // namespace anywarp::gemm::tiled
