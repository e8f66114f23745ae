#pragma once

// 4-bit weights for any M. A producer warp fills a ring of weight and token tiles through TMA. Each consumer warpgroup
// dequantises 64 rows in registers, as wgmma's A operand. Less their zero the weights are exact as halves, so a group
// is multiplied into an accumulator of its own and scaled in f32, while the other consumers use the tensor cores.
//
// Blocks are persistent, unless a cluster splits K: then it has one tile, and sums it through distributed shared
// memory.

#include "backends/block_order.hpp"
#include "backends/cuda/sm90/epilogue.hpp"
#include "kernels/quant_gemm/hopper_int4_format.hpp"
#include "kernels/quant_gemm/hopper_output.hpp"
#include "presets.hpp"

namespace anywarp::quant_gemm {

struct Int4Arguments {
  sm90::TensorMap x, w;
  GroupedProblem problem;
  int clusters;
  int splits;  // Of K: the blocks of a cluster.
  OutputHint output;
  bool constant_weights;
};

template <class T, int preset>
class Int4Kernel {
  static constexpr Int4Tile config = presets::quant_gemm_int4[preset];
  static constexpr int bm = config.tokens, bn = config.rows, bk = Int4Tile::depth, stages = config.stages;
  static constexpr int consumers = bn / 64, warps = 4 * consumers;
  static constexpr int chunk_k = 32, chunks = bk / chunk_k;  // A chunk is 16 bytes of a row.
  static constexpr int token_box_k = sm90::box_row_bytes / 2, token_box_bytes = bm * sm90::box_row_bytes;
  static constexpr int weight_bytes = bn * bk / 2, stage_bytes = weight_bytes + bk / token_box_k * token_box_bytes;
  static constexpr int ring_base = stages * stage_bytes;

  using Roles = sm90::Roles<consumers, /*hands_over=*/(bm* consumers > 128)>;
  using Ring = sm90::Ring<stages>;
  using Merge = sm90::ClusterMerge<bm / 2, warps>;
  using Accumulator = float[bm / 2];
  static_assert(Merge::inbox_bytes(Int4Tile::most_splits) <= ring_base, "the partial results land in the ring");

 public:
  static constexpr int threads = Roles::threads, blocks_per_multiprocessor = 1;
  static constexpr int shared_bytes = ring_base + Ring::shared_bytes + Merge::barrier_bytes;

  static AW_DEVICE void run(const Int4Arguments& a) {
    if (simt::thread_index() == 0) {
      merge(a).init();
      Ring(ring_base).init(warps);
    }
    simt::barrier();
    sm90::let_next_kernel_start();
    if (sm90::warpgroup_index() == consumers) {
      Roles::become_producer();
      if (simt::thread_index() % sm90::warpgroup_threads == 0) produce(a);
      __syncwarp();
      if (a.splits > 1) sm90::cluster_barrier();
    } else {
      Roles::become_consumer();
      sm90::wait_for_earlier_kernels();
      a.problem.group_shift >= 7 ? consume<chunks>(a) : consume<1>(a);
    }
  }

 private:
  /// A block's share of K, in whole stages.
  struct KRange {
    int first, end;
  };

  static AW_DEVICE Merge merge(const Int4Arguments& a) { return Merge(a.splits, 0, ring_base + Ring::shared_bytes); }

  static AW_DEVICE KRange own_k(const Int4Arguments& a) {
    const int steps = ceil_div(a.problem.k, +bk);
    const int split = simt::block_index() % a.splits;
    return {steps * split / a.splits * bk, steps * (split + 1) / a.splits * bk};
  }

  /// Calls `function` with each tile's first token and row. TMA is slow on rows outside a matrix, so the last tokens'
  /// tile moves back over its neighbour, and writes the same bits there.
  template <class Function>
  static AW_DEVICE void for_each_tile(const Int4Arguments& a, Function function) {
    const int tiles_m = ceil_div(a.problem.m(), +bm);
    const int tiles_n = ceil_div(a.problem.n(), +bn);
    AW_ROLLED
    for (int index = simt::block_index() / a.splits; index < tiles_m * tiles_n; index += a.clusters) {
      const TileIndex tile = banded_tile(index, tiles_m, tiles_n);
      function(greater(lesser(tile.m * bm, a.problem.m() - bm), 0), tile.n * bn);
    }
  }

  static AW_DEVICE void produce(const Int4Arguments& a) {
    const auto weight_policy = sm90::CachePolicy::of(/*used_once=*/a.problem.m() <= bm);
    const auto token_policy = sm90::CachePolicy::of(/*used_once=*/false);
    sm90::prefetch_map(a.x);
    sm90::prefetch_map(a.w);
    const KRange range = own_k(a);
    const int bytes = weight_bytes + lesser(+bm, a.problem.m()) * 2 * bk;
    Ring ring(ring_base);
    int lead = a.constant_weights ? Ring::head_start : 0;
    for_each_tile(a, [&](int m, int n) {
      const auto weights = [&](int k, int stage, sm90::Barrier filled) {
        sm90::load_box(stage * stage_bytes, {a.w, n, k / 2}, filled, weight_policy);
      };
      const auto tokens = [&](int k, int stage, sm90::Barrier filled) {
        AW_UNROLL
        for (int box = 0; box < bk / token_box_k; ++box) {
          sm90::load_box(stage * stage_bytes + weight_bytes + box * token_box_bytes, {a.x, m, k + box * token_box_k},
                         filled, token_policy);
        }
      };
      ring.template fill<bk>(range.first, range.end, lead, bytes, weights, tokens);
      lead = 0;
    });
  }

  /// wgmma gives a lane rows g and g + 8, but any two will do, and neighbours make one store. This is the first.
  static AW_DEVICE int own_row() { return simt::thread_index() / 4 * 2; }

  /// `together` chunks share their scales.
  template <int together>
  static AW_DEVICE void consume(const Int4Arguments& a) {
    const GroupedProblem& p = a.problem;
    const KRange range = own_k(a);
    Ring ring(ring_base);
    for_each_tile(a, [&](int m, int first_n) {
      const int n = first_n + own_row();
      Int4Scales<T, together * chunk_k> scales(p, n, range.first);
      Accumulator total = {};
      AW_ROLLED
      for (int k = range.first; k < range.end; k += bk, ring.advance()) add_stage<together>(total, ring, scales);

      const float biases[2] = {p.bias.at<tile::GlobalMemory>(lesser(n, p.n() - 1)),
                               p.bias.at<tile::GlobalMemory>(lesser(n + 1, p.n() - 1))};
      if (a.splits > 1) {
        sm90::cluster_barrier();  // Every block is done with its ring.
        if (!merge(a).merge(total, tile::Warp::of_lane(tile::warp_index(), 0))) return;
      }
      store_column_pair<T, bm>(p, a.output, /*peaks=*/false, m, n, [&](int i) {
        return FloatPair{total[i / 2 * 4 + i % 2] + biases[0], total[i / 2 * 4 + i % 2 + 2] + biases[1]};
      });
    });
  }

  /// Each chunk is dequantised while the MMAs of the one before run.
  template <int together, class Scales>
  static AW_DEVICE void add_stage(Accumulator& total, const Ring& ring, Scales& scales) {
    const int stage = ring.stage() * stage_bytes;
    // Rows of 64 bytes are swizzled by the pair of rows.
    const int rows = stage + own_row() * (bk / 2) + own_row() / 2 % chunks * 16;
    const auto tokens = sm90::SharedOperand::at(stage + weight_bytes);
    u32 operands[2][2][4];
    Accumulator group;
    Int4Group<T> current = scales.next();
    Chunk packed[2];
    const auto load = [&](int chunk) {
      packed[0] = simt::load_shared<Chunk>(rows ^ 16 * chunk);
      packed[1] = simt::load_shared<Chunk>((rows ^ 16 * chunk) + bk / 2);
    };
    const auto dequantise = [&](int chunk, const Int4Group<T>& own) {
      own.dequantise(operands[chunk % 2], packed[0], packed[1]);
      if (chunk + 1 < chunks) load(chunk + 1);
    };
    ring.wait_filled();
    load(0);
    dequantise(0, current);
    AW_UNROLL
    for (int chunk = 0; chunk < chunks; ++chunk) {
      const bool opens = chunk % together == 0;
      const bool closes = (chunk + 1) % together == 0;
      if (opens) sm90::pin(group);
      sm90::begin_products();
      AW_UNROLL
      for (int half = 0; half < 2; ++half) {
        const int k = chunk * chunk_k + 16 * half;
        sm90::multiply<T>(group, operands[chunk % 2][half],
                          tokens.advanced(k / token_box_k * token_box_bytes + k % token_box_k * 2), !opens || half > 0);
      }
      sm90::commit_products();
      const Int4Group<T> finishing = current;
      if (chunk + 1 < chunks) {
        if (closes) current = scales.next();
        if (!opens) sm90::wait_products<1>();
        dequantise(chunk + 1, current);
      }
      if (!closes) continue;
      sm90::wait_products<0>();
      sm90::pin(group);
      if (chunk + 1 == chunks) ring.release(ring.stage());
      AW_UNROLL
      for (int i = 0; i < bm / 2; ++i) total[i] += group[i] * finishing.scale[i / 2 % 2];
    }
  }
};

}  // namespace anywarp::quant_gemm
