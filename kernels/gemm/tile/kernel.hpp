#pragma once

// The tile tier's one kernel. A format's main loop has a `Layout`, its `shared_bytes` and `weight_bits`, and a static
// `multiply(problem, work, sums)`.

#include "backends/tile/each.hpp"
#include "backends/tile/even_launch.hpp"
#include "kernels/gemm/tile/launch.hpp"

namespace anywarp::gemm::tiled {

/// The scheduler of a family whose rows are always dense. It spares registers, and the time before the first load.
struct DenseRows {
  template <int bm, int threads, class Function>
  static AW_DEVICE void for_each_segment(const Launch& /*p*/, const Segment& all, Function function) {
    function(Segment{0, 0, all.first, all.first + lesser(bm, all.end - all.first)});
  }
};

/// Any RowMap. A tile makes a pass for each of its segments.
struct MappedRows {
  template <int bm, int threads, class Function>
  static AW_DEVICE void for_each_segment(const Launch& p, const Segment& all, Function function) {
    // Without the branch, ptxas spills in the main loops of the largest tiles.
    if (simt::opaque(simt::block_index()) * i64{threads} < p.scheduler.index_count()) {
      p.mark_bad_rows<tile::GlobalMemory>(i64{simt::block_index()} * threads + simt::thread_index(),
                                          i64{p.blocks} * threads);
    }
    p.scheduler.for_each_segment<tile::GlobalMemory>(all.batch, all.first, bm, tile::Warp{},
                                                     [&](const Segment& segment) {
                                                       function(segment);
                                                       if (p.scheduler.row_map == RowMap::contiguous)
                                                         simt::barrier();  // The next segment refills the tiles.
                                                     });
  }
};

template <class Loop>
class Kernel {
  using Layout = typename Loop::Layout;
  using Family = typename Layout::Family;
  using Atom = typename Layout::Atom;
  using Sums = typename Layout::Sums;
  static constexpr int bm = Layout::bm, bn = Layout::bn, bk = Layout::bk;
  using Output = OutputTile<bm, bn, Layout::warps_k, Layout::threads, Atom::cols, Loop::shared_bytes>;

 public:
  static constexpr int threads = Layout::threads, blocks_per_multiprocessor = Layout::config.blocks_per_multiprocessor;
  static constexpr int shared_bytes = greater(+Loop::shared_bytes, +Output::shared_bytes);

  /// With several parts, `workspace` has `partial_bytes`.
  static void launch(const Stream& stream, const Operands& op, Split split, void* workspace) {
    const Launch launch = Launch::of(op, Layout::config.block, split, workspace);
    tile::launch_evenly<Kernel>(stream, all_tiles(op, Layout::config.block) + (split.parts - 1) * launch.split_tiles,
                                split.most_resident, launch);
    tile::launch_each(stream, Totals<Family>{launch, Layout::config.block, bn / run_length, lesser(+bm, launch.m())});
  }

  /// The weights' first lines, and their scales for the epilogue, where no index has a say in which those are.
  template <class Function>
  static AW_DEVICE void name_inputs(const Launch& p, Function function) {
    constexpr int line_k = 1024 / Loop::weight_bits, lines = greater(threads / bn, 1);
    const Work work = p.work(p.own_block(), bm, bn, bk);
    const WeightRows rows = work.weights<Loop::weight_bits>(p);
    const int row = simt::thread_index() / lines;
    const int line = simt::thread_index() % lines;
    if (p.scheduler.row_map != RowMap::dense || row >= lesser(+bn, rows.live)) return;
    if (line * line_k < work.k) function(rows.row(row) + 128 * line);
    const Channels& scales = p.epilogue.row_scale.present() ? p.epilogue.row_scale : p.epilogue.channel_scale;
    if (scales.present() && line == 0) function(scales.address(0, work.weight_row(p, row)));
  }

  static AW_DEVICE void run(const Launch& p) {
    Work work = p.work(p.own_block(), bm, bn, bk);
    work.segment.first = simt::pinned(work.segment.first);
    work.first_row = simt::pinned(work.first_row);
    work.first_k = simt::pinned(work.first_k);
    work.k = simt::pinned(work.k);
    Family::Rows::template for_each_segment<bm, threads>(p, Segment{work.segment}, [&](const Segment& segment) {
      work.segment = segment;
      // The added zero stops clang from keeping the rows' addresses in registers for the next segment.
      if constexpr (!tile::has_matrix_unit) work.first_row += segment.first >> 31;
      Sums sums;
      Loop::multiply(p, work, sums);
      store(p, work, sums);
    });
  }

 private:
  static AW_DEVICE void store(const Launch& p, const Work& work, Sums& sums) {
    const Layout warp;
    const bool holds_totals = sums.template merge_k_parts<1, 1>(0, 0);
    const int block = p.own_block();
    Output::store(p, work,
                  block < p.whole
                      ? nullptr
                      : p.partials(block, static_cast<int>(static_cast<u32>(work.segment.first) % bm), bm, bn),
                  [&](int first_token) {
                    AW_UNROLL
                    for (int j = 0; j < Sums::col_atoms; ++j) {
                      const int token = warp.first_token + j * Atom::cols - first_token;
                      if (!holds_totals || (Output::tokens < bm && (token < 0 || token >= Output::tokens))) continue;
                      AW_UNROLL
                      for (int r = 0; r < Sums::row_atoms * Atom::values; ++r) {
                        const int i = r / Atom::values;
                        const int v = r % Atom::values;
                        const int row = warp.first_row + Sums::row(i * Atom::c_rows + Atom::c_slot(v));
                        // clang 19 may pair an AGPR with a VGPR in one store, which is illegal.
                        simt::store_shared(Output::offset(warp.k_part, token + Atom::c_col(tile::lane_index(), v), row),
                                           simt::in_vgpr(sums.atom[i][j][v]));
                      }
                    }
                  });
  }
};

}  // namespace anywarp::gemm::tiled
