#pragma once

// Persistent blocks. A producer keeps a ring of weight and token tiles filled through the copy engine; consumer
// warpgroups widen the weights in registers, as wgmma's A operand, while their previous products run.

#include "backends/block_order.hpp"
#include "backends/cuda/sm90/ring.hpp"
#include "kernels/quant_gemm/hopper_output.hpp"
#include "kernels/quant_gemm/hopper_schedule.hpp"
#include "presets.hpp"
#include "primitives.hpp"

namespace anywarp::quant_gemm {

struct HopperArguments {
  sm90::TensorMap x;
  sm90::TensorMap w;
  Problem problem;
  Schedule schedule;
  OutputHint output;
  bool constant_weights;
};

template <class T, int preset, bool keeps_peaks>
struct HopperKernel {
  static constexpr WarpgroupTile config = presets::quant_gemm_native[preset];
  static constexpr int bm = config.block.m, bn = config.block.n, bk = config.block.k;
  static constexpr int consumers = config.consumers, stages = config.stages;
  static constexpr int consumer_rows = bn / consumers, atoms = consumer_rows / 64;
  using Roles = sm90::Roles<consumers, (atoms * bm > 64)>;
  static constexpr bool has_late_blocks = Schedule::has_late_blocks(config);
  static constexpr int threads = Roles::threads, blocks_per_multiprocessor = 1;

  // A batch is the K of one box of tokens. A box of weights holds two.
  static constexpr int batch_k = sm90::box_row_bytes / 2, batches = bk / batch_k;
  static constexpr int weight_box_bytes = consumer_rows * sm90::box_row_bytes;
  static constexpr int token_box_bytes = bm * sm90::box_row_bytes;
  static constexpr int weight_bytes = bn * bk, stage_bytes = weight_bytes + batches * token_box_bytes;
  static_assert(consumer_rows % 64 == 0 && batches % 2 == 0);

  using Ring = sm90::Ring<stages>;
  using Sums = float[atoms][bm / 2];
  // A group of products is widened while the one before runs. A step of 16 in K lasts long enough for that with 128
  // tokens, if its loads start earlier. With short groups and no early loads, or with over two groups in flight, ptxas
  // serialises the products.
  static constexpr int group_steps = bm > 64 ? 1 : 4, groups_ahead = bm > 64 ? 2 : 0;
  using Group = u32[group_steps * atoms][4];
  static constexpr int shared_bytes = stages * stage_bytes + Ring::shared_bytes;

  static AW_DEVICE int weight_box(int stage, int consumer, int box) {
    return stage * stage_bytes + (box * consumers + consumer) * weight_box_bytes;
  }
  static AW_DEVICE int token_box(int stage, int batch) {
    return stage * stage_bytes + weight_bytes + batch * token_box_bytes;
  }

  /// wgmma gives a lane rows g and g + 8, but any two will do. Neighbours make a 4-byte store, and swapping them in
  /// the upper lanes spreads each load over all eight swizzled chunks.
  static AW_DEVICE int lane_row(int slot) {
    const int thread = simt::thread_index() % sm90::warpgroup_threads;
    return thread / 4 * 2 + (slot ^ (thread >> 4 & 1));
  }

  static AW_DEVICE bool is_late(const Schedule& schedule) {
    return has_late_blocks && simt::block_index() >= schedule.lasting_blocks;
  }
  static AW_DEVICE int busy_consumers(const Schedule& schedule) {
    return is_late(schedule) ? schedule.late_consumers : consumers;
  }

  /// The first token and row of a tile. The copy engine is many times slower on rows outside a matrix, so the last
  /// tokens' tile moves back over its neighbour, and writes the same bits there.
  static AW_DEVICE TileIndex tile_at(const HopperArguments& arguments, int index) {
    const Problem& p = arguments.problem;
    const Schedule& schedule = arguments.schedule;
    if (is_late(schedule)) {
      const int earlier_parts = (simt::block_index() - schedule.lasting_blocks) * schedule.late_consumers;
      return {0, schedule.lasting_tiles * bn + earlier_parts * consumer_rows};
    }
    const TileIndex tile = banded_tile(index, ceil_div(p.m(), +bm), ceil_div(p.n(), +bn));
    return {greater(lesser(tile.m * bm, p.m() - bm), 0), tile.n * bn};
  }

  template <class Function>
  static AW_DEVICE void for_each_tile(const HopperArguments& arguments, Function function) {
    int index = simt::block_index();
    do {
      const TileIndex first = tile_at(arguments, index);
      function(first.m, first.n);
      index += arguments.schedule.lasting_blocks;
    } while (!is_late(arguments.schedule) && index < arguments.schedule.lasting_tiles);
  }

  /// Keeps the memory busy while the kernel before ends. The ring's own loads keep it busy just after.
  static AW_DEVICE void prefetch(const HopperArguments& arguments, sm90::CachePolicy policy) {
    const int end = lesser(stages * bk + arguments.schedule.prefetched_k, arguments.problem.k);
    AW_ROLLED
    for (int k = stages * bk; k < end; k += sm90::box_row_bytes) {
      AW_UNROLL
      for (int consumer = 0; consumer < consumers; ++consumer)
        sm90::prefetch_box({arguments.w, simt::block_index() * bn + consumer * consumer_rows, k}, policy);
    }
  }

  static AW_DEVICE void produce(const HopperArguments& arguments, Ring ring) {
    const auto weight_policy = sm90::CachePolicy::of(/*used_once=*/arguments.problem.m() <= bm);
    const auto token_policy = sm90::CachePolicy::of(/*used_once=*/false);
    sm90::prefetch_map(arguments.x);
    sm90::prefetch_map(arguments.w);
    if (!is_late(arguments.schedule)) prefetch(arguments, weight_policy);

    const int busy = busy_consumers(arguments.schedule);
    const int bytes = busy * consumer_rows * bk + batches * lesser(+bm, arguments.problem.m()) * sm90::box_row_bytes;
    int lead = arguments.constant_weights ? Ring::head_start : 0;
    for_each_tile(arguments, [&](int m, int n) {
      const auto weights = [&](int k, int stage, sm90::Barrier filled) {
        AW_UNROLL
        for (int i = 0; i < consumers * batches / 2; ++i) {
          const int consumer = i / (batches / 2);
          const int box = i % (batches / 2);
          if (consumer >= busy) break;
          sm90::load_box(weight_box(stage, consumer, box),
                         {arguments.w, n + consumer * consumer_rows, k + box * sm90::box_row_bytes}, filled,
                         weight_policy);
        }
      };
      const auto tokens = [&](int k, int stage, sm90::Barrier filled) {
        AW_UNROLL
        for (int batch = 0; batch < batches; ++batch)
          sm90::load_box(token_box(stage, batch), {arguments.x, m, k + batch * batch_k}, filled, token_policy);
      };
      ring.template fill<bk>(0, arguments.problem.k, lead, bytes, weights, tokens);
      lead = 0;
    });
  }

  /// Of each 16 weights a lane needs 2t, 2t + 1, 2t + 8 and 2t + 9, with t its place among four.
  static AW_DEVICE void load_pairs(Group& pairs, int box, int group) {
    const int t = simt::thread_index() % 4;
    // Boxes are aligned, so the swizzle can be applied to the whole offset.
    const int rows[2] = {box + sm90::box_offset(lane_row(0), 0) + 2 * t,
                         box + sm90::box_offset(lane_row(1), 0) + 2 * t};
    AW_UNROLL
    for (int i = 0; i < group_steps * atoms; ++i) {
      AW_UNROLL
      for (int r = 0; r < 4; ++r) {
        const int chunk = (rows[r % 2] ^ 16 * (group * group_steps + i / atoms)) + i % atoms * 64 * sm90::box_row_bytes;
        pairs[i][r] = simt::load_shared<u16>(chunk + 8 * (r / 2));
      }
    }
  }

  static AW_DEVICE void widen(Group& operands, const Group& pairs) {
    AW_UNROLL
    for (int i = 0; i < group_steps * atoms; ++i) {
      AW_UNROLL
      for (int r = 0; r < 4; ++r) operands[i][r] = tile::int8_pair<T>(pairs[i][r], 0);
      sm90::pin(operands[i]);
    }
  }

  static AW_DEVICE void multiply(Sums& sums, const Group& operands, sm90::SharedOperand tokens, int group) {
    sm90::begin_products();
    AW_UNROLL
    for (int i = 0; i < group_steps * atoms; ++i) {
      const int k = 16 * (group * group_steps + i / atoms);
      sm90::multiply<T>(sums[i % atoms], operands[i], tokens.advanced(k / batch_k * token_box_bytes + k % batch_k * 2));
    }
    sm90::commit_products();
  }

  static AW_DEVICE void multiply_by_warpgroups(Sums& sums, Ring& ring, int depth, int consumer) {
    static_assert(batches == 2);
    constexpr int groups = bk / 16 / group_steps;
    Group pairs[groups];
    Group operands[2];
    if (groups_ahead > 0) ring.wait_filled();
    AW_UNROLL
    for (int group = 0; group < groups_ahead; ++group)
      load_pairs(pairs[group], weight_box(ring.stage(), consumer, 0), group);

    int previous_stage = 0;
    AW_ROLLED
    for (int k = 0; k < depth; k += bk) {
      if (groups_ahead == 0) ring.wait_filled();
      const int stage = ring.stage();
      const auto tokens = sm90::SharedOperand::at(token_box(stage, 0));
      int loaded_stage = stage;
      AW_UNROLL
      for (int group = 0; group < groups; ++group) {
        if (groups_ahead == 0) load_pairs(pairs[group], weight_box(stage, consumer, 0), group);
        widen(operands[group % 2], pairs[group]);
        if (groups_ahead > 0) {
          if (group + groups_ahead == groups) {
            ring.advance();
            // After the last stage there is none to read, so that one is read again.
            if (k + bk < depth) {
              ring.wait_filled();
              loaded_stage = ring.stage();
            }
          }
          const int next = (group + groups_ahead) % groups;
          load_pairs(pairs[next], weight_box(loaded_stage, consumer, 0), next);
        }
        multiply(sums, operands[group % 2], tokens, group);
        sm90::wait_products<1>();
        if (group == 0 && k > 0) ring.release(previous_stage);
      }
      previous_stage = stage;
      if (groups_ahead == 0) ring.advance();
    }
    sm90::wait_products<0>();
    ring.release(previous_stage);
    AW_UNROLL
    for (int atom = 0; atom < atoms; ++atom) sm90::pin(sums[atom]);
  }

  /// For few tokens, where widening is the limit. With both operands in registers any order of k will do, so a lane
  /// loads 16 weights at once in place of two.
  static AW_DEVICE void multiply_by_warps(float (&sums)[bm / 2], Ring& ring, int depth, int consumer) {
    const int t = simt::thread_index() % 4;
    const int token = simt::thread_index() % 32 / 4;
    for (int k = 0; k < depth; k += bk, ring.advance()) {
      ring.wait_filled();
      AW_UNROLL
      for (int slab = 0; slab < batches; ++slab) {
        // Chunks 0, 1, 6, 7 of a box and then 2, 3, 4, 5: the order in which neither operand has bank conflicts.
        const int chunk = (t + (t & 2) * 2) ^ slab % 2 * 2;
        const int weights = weight_box(ring.stage(), consumer, slab / 2);
        const int tokens = token_box(ring.stage(), slab / 2 * 2 + t / 2);
        const Chunk rows[2] = {simt::load_shared<Chunk>(weights + sm90::box_offset(lane_row(0), chunk)),
                               simt::load_shared<Chunk>(weights + sm90::box_offset(lane_row(1), chunk))};
        AW_UNROLL
        for (int half = 0; half < 2; ++half) {
          const tile::Operand<T> a[2] = {
              tile::operand_from_int8<T>(rows[0].word[2 * half], rows[0].word[2 * half + 1]),
              tile::operand_from_int8<T>(rows[1].word[2 * half], rows[1].word[2 * half + 1])};
          AW_UNROLL
          for (int first = 0; first < bm; first += 8) {
            const auto b = simt::load_shared<Chunk>(tokens + sm90::box_offset(first + token, chunk % 4 * 2 + half));
            tile::Atom::multiply(reinterpret_cast<float(&)[4]>(sums[first / 2]), a, tile::operand_from_halves<T>(b));
          }
        }
      }
      ring.release(ring.stage());
    }
  }

  static AW_DEVICE void consume(const HopperArguments& arguments, Ring ring, int consumer) {
    for_each_tile(arguments, [&](int m, int n) {
      Sums sums = {};
      // Fetched now, so that the tile does not end with a wait for memory.
      Affine affines[atoms][2];
      AW_UNROLL
      for (int i = 0; i < 2 * atoms; ++i) {
        const int column = n + consumer * consumer_rows + i / 2 * 64 + (lane_row(0) & ~1) + i % 2;
        affines[i / 2][i % 2] = arguments.problem.affine<tile::GlobalMemory>(lesser(column, arguments.problem.n() - 1));
      }
      if constexpr (bm == 16) {
        multiply_by_warps(sums[0], ring, arguments.problem.k, consumer);
      } else {
        multiply_by_warpgroups(sums, ring, arguments.problem.k, consumer);
      }
      AW_UNROLL
      for (int atom = 0; atom < atoms; ++atom) {
        store(arguments, sums[atom], affines[atom], m, n + consumer * consumer_rows + 64 * atom);
      }
    });
  }

  static AW_DEVICE void store(const HopperArguments& arguments, const float (&sums)[bm / 2], const Affine (&affines)[2],
                              int first_m, int first_n) {
    const bool swapped = (lane_row(0) & 1) != 0;
    store_column_pair<T, bm>(
        arguments.problem, arguments.output, keeps_peaks, first_m, first_n + (lane_row(0) & ~1), [&](int i) {
          const float upper = sums[i / 2 * 4 + i % 2];
          const float lower = sums[i / 2 * 4 + i % 2 + 2];
          return FloatPair{affines[0](swapped ? lower : upper), affines[1](swapped ? upper : lower)};
        });
  }

  static AW_DEVICE void run(const HopperArguments& arguments) {
    const Ring ring(stages * stage_bytes);
    if (simt::thread_index() == 0) ring.init(4 * busy_consumers(arguments.schedule));
    simt::barrier();
    sm90::let_next_kernel_start();
    const int warpgroup = sm90::warpgroup_index();
    if (warpgroup == consumers) {
      Roles::become_producer();
      if (simt::thread_index() % sm90::warpgroup_threads == 0) produce(arguments, ring);
    } else {
      Roles::become_consumer();
      sm90::wait_for_earlier_kernels();
      if (!has_late_blocks || warpgroup < busy_consumers(arguments.schedule)) consume(arguments, ring, warpgroup);
    }
  }
};

}  // namespace anywarp::quant_gemm
