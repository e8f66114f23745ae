#pragma once

// Persistent blocks. A producer keeps a ring of token and weight tiles filled through the copy engine, and each
// consumer warpgroup multiplies 64 tokens. A tile's weights are two boxes: the gates and their partners, or simply
// one stretch of rows after another. In a pair of blocks, each fetches one box for both.

#include "backends/block_order.hpp"
#include "backends/cuda/sm90/epilogue.hpp"
#include "backends/tile/global.hpp"
#include "backends/tile/warp.hpp"
#include "kernels/linear/problem.hpp"
#include "presets.hpp"

namespace anywarp::linear {

struct HopperArguments {
  sm90::TensorMap x, w, out;
  Problem problem;
  int clusters;
  bool staged_stores;  // Whether `out` is mapped.
  bool constant_weights;
};

template <class T, int preset>
struct HopperKernel {
  static constexpr HalfTile config = presets::linear_native[preset];
  static constexpr int bm = config.rows, width = config.width, half = width / 2, stages = config.stages,
                       cluster = config.cluster;
  static constexpr int consumers = bm / 64, warps = 4 * consumers, bk = sm90::box_row_bytes / 2;
  using Roles = sm90::Roles<consumers, (width > 192)>;
  static constexpr int threads = Roles::threads, blocks_per_multiprocessor = 1;

  static constexpr int part_width = half > 96 ? 64 : half, slots = 2;
  using Output = sm90::StagedOutput<part_width, slots>;
  using Ring = sm90::Ring<stages>;
  using Sums = float[width / 2];
  /// Lane l holds the bias of columns l, l + 32 and so on.
  using Biases = u32[(width + 31) / 32];
  static_assert(width % 16 == 0 && half % part_width == 0);

  static constexpr int token_bytes = bm * sm90::box_row_bytes, box_bytes = half * sm90::box_row_bytes;
  static constexpr int stage_bytes = token_bytes + 2 * box_bytes, output_base = stages * stage_bytes;
  static constexpr int ring_base = output_base + warps * Output::warp_bytes,
                       shared_bytes = ring_base + Ring::shared_bytes;

  /// A tile's first token and column.
  using Origin = TileIndex;

  /// The copy engine is many times slower on rows outside a matrix, so a last tile moves back over its neighbour, and
  /// writes the same bits there.
  static AW_DEVICE Origin tile_at(const Problem& p, int index) {
    const int columns = p.gated ? half : width;
    const TileIndex tile = banded_tile(index, ceil_div(p.m(), bm * cluster), ceil_div(p.n, columns), 16 / cluster);
    return {greater(lesser((tile.m * cluster + simt::block_index() % cluster) * bm, p.m() - bm), 0),
            greater(lesser(tile.n * columns, p.n - columns), 0)};
  }

  template <class Function>
  static AW_DEVICE void for_each_tile(const HopperArguments& arguments, Function function) {
    const Problem& p = arguments.problem;
    const int tiles = ceil_div(p.m(), bm * cluster) * ceil_div(p.n, p.gated ? half : width);
    for (int index = simt::block_index() / cluster; index < tiles; index += arguments.clusters) {
      const Origin first = tile_at(p, index);
      function(first.m, first.n);
    }
  }

  static AW_DEVICE void produce(const HopperArguments& arguments, Ring ring) {
    const Problem& p = arguments.problem;
    const auto token_policy = sm90::CachePolicy::of(/*used_once=*/false);
    const auto weight_policy = sm90::CachePolicy::of(/*used_once=*/p.m() <= bm * cluster);
    const int bytes = lesser(+bm, p.m()) * sm90::box_row_bytes + 2 * box_bytes;
    const int second_box = p.gated ? p.n : half;
    int lead = arguments.constant_weights ? Ring::head_start : 0;
    for_each_tile(arguments, [&](int m, int n) {
      const auto weights = [&](int k, int stage, sm90::Barrier filled) {
        const int first = stage * stage_bytes + token_bytes;
        if constexpr (cluster == 2) {
          const int own = simt::block_index() % 2;
          sm90::load_box_for_pair(first + own * box_bytes, {arguments.w, n + own * second_box, k}, filled,
                                  weight_policy);
        } else {
          sm90::load_box(first, {arguments.w, n, k}, filled, weight_policy);
          sm90::load_box(first + box_bytes, {arguments.w, n + second_box, k}, filled, weight_policy);
        }
      };
      const auto tokens = [&](int k, int stage, sm90::Barrier filled) {
        sm90::load_box(stage * stage_bytes, {arguments.x, m, k}, filled, token_policy);
      };
      ring.template fill<bk>(0, p.k, lead, bytes, weights, tokens);
      lead = 0;
    });
    // The block must outlive the other's last signals to its barriers.
    for (int stage = 0; cluster == 2 && stage < stages; ++stage, ring.advance()) ring.wait_free();
  }

  static AW_DEVICE void multiply(Sums& sums, Ring& ring, int depth, int consumer) {
    int previous = 0;
    const auto release = [&] { cluster == 2 ? ring.release_to_pair(previous) : ring.release(previous); };
    sm90::pin(sums);
    AW_ROLLED
    for (int k = 0; k < depth; k += bk, ring.advance()) {
      const auto a = sm90::SharedOperand::at(ring.stage() * stage_bytes + consumer * 64 * sm90::box_row_bytes);
      const auto b = sm90::SharedOperand::at(ring.stage() * stage_bytes + token_bytes);
      ring.wait_filled();
      sm90::begin_products();
      AW_UNROLL
      for (int byte = 0; byte < sm90::box_row_bytes; byte += 32)
        sm90::multiply<T>(sums, a.advanced(byte), b.advanced(byte), k > 0 || byte > 0);
      sm90::commit_products();
      sm90::wait_products<1>();
      if (k > 0) release();
      previous = ring.stage();
    }
    sm90::wait_products<0>();
    sm90::pin(sums);
    release();
  }

  /// Within the tile.
  static AW_DEVICE int column_of(int sum) { return sum / 4 * 8 + tile::lane_index() % 4 * 2 + sum % 2; }

  template <int first, int end>
  static AW_DEVICE void activate(const Curve& curve, Sums& sums) {
    if (curve.smooth) {
      AW_UNROLL
      for (int i = first; i < end; ++i) sums[i] = curve.curved(sums[i]);
    } else if (curve.floor == 0) {
      AW_UNROLL
      for (int i = first; i < end; ++i) sums[i] = curve.clipped(sums[i]);
    }
  }

  static AW_DEVICE void finish(const Problem& p, Sums& sums, const Biases& biases) {
    if (p.bias.data != nullptr) {
      AW_UNROLL
      for (int i = 0; i < width / 4; ++i) {
        const int upper = i / 2 * 4 + i % 2;
        const auto bias =
            bit_cast<float>(simt::shuffle(bit_cast<u32>(p.bias.widened<T>(biases[upper / 16])), column_of(upper % 16)));
        sums[upper] += bias;
        sums[upper + 2] += bias;
      }
    }
    activate<0, half / 2>(p.curve, sums);
    if (p.gated) {
      AW_UNROLL
      for (int i = 0; i < half / 2; ++i) sums[i] *= sums[half / 2 + i];
    } else {
      activate<half / 2, width / 2>(p.curve, sums);
    }
  }

  template <class Out>
  static AW_DEVICE void store_directly(const Problem& p, const Sums& sums, int row, int column) {
    const int columns = lesser(p.n - column, p.gated ? half : width);
    AW_UNROLL
    for (int lower = 0; lower < 2; ++lower) {
      const int m = row + tile::lane_index() / 4 + 8 * lower;
      if (m >= p.m()) continue;
      Out* out = static_cast<Out*>(p.out.data) + m * p.out.stride + column;
      AW_UNROLL
      for (int i = 0; i < width / 4; ++i) {
        const int sum = i / 2 * 4 + i % 2 + 2 * lower;
        if (column_of(sum) < columns) tile::GlobalMemory::store(out + column_of(sum), narrow<Out>(sums[sum]));
      }
    }
  }

  static AW_DEVICE void consume(const HopperArguments& arguments, Ring ring, int warp) {
    const Problem& p = arguments.problem;
    int slot = 0;
    for_each_tile(arguments, [&](int m, int n) {
      // Only now, and not moved above the divisions, which then overlap the earlier kernels.
      simt::keep_in_place(m ^ n ^ INT32_MIN, [] { sm90::wait_for_earlier_kernels(); });
      // Fetched now, so that the tile does not end with a wait for memory.
      Biases biases = {};
      p.bias.fetch<tile::GlobalMemory>(biases, [&](int i) { return lesser(n + 32 * i + tile::lane_index(), p.n - 1); });
      Sums sums;
      multiply(sums, ring, p.k, warp / 4);
      const int row = m + 16 * warp;
      if (row >= p.m()) return;
      finish(p, sums, biases);
      if (!arguments.staged_stores) {
        p.out.dtype == DType::f32 ? store_directly<float>(p, sums, row, n) : store_directly<T>(p, sums, row, n);
        return;
      }
      AW_UNROLL
      for (int first = 0; first < width; first += part_width) {
        if (first >= half && p.gated) break;
        Output::template store<T>(sums + first / 2, {arguments.out, row, n + first},
                                  output_base + warp * Output::warp_bytes + slot * Output::slot_bytes);
        slot = (slot + 1) % slots;
      }
    });
    Output::finish();
  }

  static AW_DEVICE void run(const HopperArguments& arguments) {
    const Ring ring(ring_base);
    const int warp = tile::Warp::of_lane(tile::warp_index(), 0);
    if (simt::thread_index() == 0) {
      sm90::prefetch_map(arguments.x);
      sm90::prefetch_map(arguments.w);
      if (arguments.staged_stores) sm90::prefetch_map(arguments.out);
      ring.init(cluster * warps);
    }
    simt::barrier();
    if (cluster > 1) sm90::cluster_barrier();
    sm90::let_next_kernel_start();
    if (warp >= warps) {
      Roles::become_producer();
      if (warp == warps && sm90::elect_one()) produce(arguments, ring);
    } else {
      Roles::become_consumer();
      consume(arguments, ring, warp);
    }
  }
};

}  // namespace anywarp::linear
