#pragma once

// Two producer warps keep a ring of K blocks filled, one with the tiles and one with their scales. Each consumer
// warpgroup takes 64 rows: it multiplies a block into fresh sums, since the unit's own are narrower than f32, and adds
// them in scaled.

#include "backends/cuda/sm90/epilogue.hpp"
#include "kernels/fp8_gemm/hopper_schedule.hpp"
#include "presets.hpp"

namespace anywarp::fp8_gemm {

struct HopperArguments {
  sm90::TensorMap a, b, out;
  Problem problem;
  int clusters;
  bool staged_stores;    // Whether `out` is mapped.
  bool streams_weights;  // Whether each weight is read once.
  bool constant_weights;
  bool scales_in_chunks;  // Whether each four rows of a_scale are an aligned chunk.
  bool prefetches;
};

template <int preset>
struct HopperKernel {
  static constexpr ScaledTile config = presets::fp8_gemm_native[preset];
  static constexpr int bm = config.rows, width = config.width, parts = config.parts, stages = config.stages;
  static constexpr int cluster = config.cluster;
  static constexpr bool paired = config.sharing == ScaledTile::Sharing::weights;
  static constexpr int k_parts = config.sharing == ScaledTile::Sharing::k ? cluster : 1;
  static constexpr int consumers = bm / 64, warps = 4 * consumers;
  using Roles = sm90::Roles<consumers, (consumers > 1 && width * (parts + 1) > 256), /*producer_warps=*/2>;
  static constexpr int threads = Roles::threads, blocks_per_multiprocessor = 1;

  // A part lies in two blocks of b's scales at most, and crosses between them at a multiple of this.
  static constexpr int scale_grain = scale_block % width == 0 ? width : width & -width;
  static_assert(width - scale_grain <= scale_block && parts <= 2 && (k_parts == 1 || parts == 1));

  using Ring = sm90::Ring<stages>;
  using Output = sm90::StagedOutput<width, config.staged_parts>;
  using Merge = sm90::ClusterMerge<width / 2, warps>;
  using Sums = float[width / 2];

  static constexpr int box_rows = paired ? width / 2 : width;
  static constexpr int a_bytes = bm * scale_block, part_bytes = width * scale_block,
                       stage_bytes = a_bytes + parts * part_bytes;
  static constexpr int output_base = stages * stage_bytes;
  static constexpr int inbox_base = output_base + ceil_div(warps, k_parts) * Output::warp_bytes;
  // A stage's notes: a's scales, two of b's for each part, and the Work that starts there.
  static constexpr int b_scales_at = 4 * bm, work_at = b_scales_at + 16, note_bytes = work_at + sizeof(Work);
  static constexpr int notes_base = inbox_base + Merge::inbox_bytes(k_parts);
  static constexpr int ring_base = notes_base + stages * note_bytes;
  static constexpr int shared_bytes = ring_base + Ring::shared_bytes + Merge::barrier_bytes;

  struct Steps {
    int first, end;
  };
  static AW_DEVICE Steps own_steps(const Problem& p) {
    const int steps = ceil_div(p.k, +scale_block);
    const int part = simt::block_index() % k_parts;
    return {steps * part / k_parts, steps * (part + 1) / k_parts};
  }

  /// By one thread. What it does between a stage's release and its copies adds to their latency, so it does little.
  static AW_DEVICE void fetch_tiles(const HopperArguments& arguments, Ring ring, const Work& work, Steps steps,
                                    int lead) {
    const Problem& p = arguments.problem;
    const int boxes = lesser(work.parts * width / box_rows, ceil_div(p.n - work.column, +box_rows));
    const int bytes = (lesser(+bm, p.m) + boxes * box_rows) * scale_block;
    const auto a_policy = sm90::CachePolicy::of(/*used_once=*/false);
    const auto b_policy = sm90::CachePolicy::of(arguments.streams_weights);
    const auto fetch_all = [&](int first_box, auto box_step, auto load) {
      const auto weights = [&](int k, int stage, sm90::Barrier filled) {
        AW_UNROLL
        for (int i = 0; i < parts * width / box_rows; i += decltype(box_step)::value) {
          const int row = (first_box + i) * box_rows;
          const int offset = stage * stage_bytes + a_bytes + row * scale_block;
          if (first_box + i < boxes) load(offset, {arguments.b, work.column + row, k, work.segment.group}, filled);
        }
      };
      const auto tokens = [&](int k, int stage, sm90::Barrier filled) {
        sm90::load_box(stage * stage_bytes, {arguments.a, work.row, k, work.segment.batch}, filled, a_policy);
      };
      ring.wait_free();
      simt::store_shared(notes_base + ring.stage() * note_bytes + work_at, work);
      ring.template fill<scale_block>(steps.first * scale_block, steps.end * scale_block, lead, bytes, weights, tokens);
    };
    if (paired && work.shares_weights) {
      fetch_all(simt::block_index() % 2, std::integral_constant<int, 2>{},
                [&](int offset, const sm90::Box& box, sm90::Barrier filled) {
                  sm90::load_box_for_pair(offset, box, filled, b_policy);
                });
    } else {
      fetch_all(0, std::integral_constant<int, 1>{}, [&](int offset, const sm90::Box& box, sm90::Barrier filled) {
        sm90::load_box(offset, box, filled, b_policy);
      });
    }
  }

  /// By a whole warp, while the earlier kernels end: each lane brings one step's weights into the L2.
  static AW_DEVICE void prefetch(const HopperArguments& arguments, const Work& work, Steps steps) {
    const Problem& p = arguments.problem;
    const int step = steps.first + tile::lane_index();
    if (tile::lane_index() >= stages / 2 || step >= steps.end) return;
    sm90::prefetch_line(p.b_scale.at(work.segment.group, work.column / scale_block, step));
    if (work.row >= (paired ? 2 : 1) * bm) return;
    for (int row = paired ? simt::block_index() % 2 * box_rows : 0; row < lesser(work.parts * width, p.n - work.column);
         row += paired ? 2 * box_rows : box_rows) {
      sm90::prefetch_box({arguments.b, work.column + row, step * scale_block, work.segment.group},
                         sm90::CachePolicy::of(arguments.streams_weights));
    }
  }

  /// By a whole warp.
  static AW_DEVICE void fetch_scales(const HopperArguments& arguments, Ring ring, const Work& work, Steps steps) {
    const Problem& p = arguments.problem;
    const int lane = tile::lane_index();
    const int block = (work.column + lane / 2 * width) / scale_block + lane % 2;
    const char* b_scale = p.b_scale.at(work.segment.group, lesser(block, (p.n - 1) / scale_block), steps.first);
    const auto fetch_all = [&](int rows_a_lane, auto copy_a_scales) {
      const char* a_scale = p.a_scale.at(work.segment.batch, work.row + rows_a_lane * lane, steps.first);
      sm90::wait_for_earlier_kernels();
      AW_ROLLED
      for (int step = steps.first; step < steps.end; ++step, ring.advance()) {
        const sm90::Barrier filled = ring.wait_free();
        const int notes = notes_base + ring.stage() * note_bytes;
        copy_a_scales(notes + 4 * rows_a_lane * lane, a_scale);
        if (lane < 4) sm90::copy_word(notes + b_scales_at + 4 * lane, b_scale);
        filled.arrive_after_copies();
        a_scale += p.a_scale.column_pitch;
        b_scale += p.b_scale.column_pitch;
      }
    };
    if (arguments.scales_in_chunks) {
      fetch_all(4, [&](int offset, const char* first) {
        if (4 * lane < lesser(+bm, p.m)) sm90::copy_chunk(offset, first);
      });
    } else {
      fetch_all(1, [&](int offset, const char* first) {
        AW_UNROLL
        for (int row = 0; row < bm; row += 32) {
          if (row + lane < p.m) sm90::copy_word(offset + 4 * row, first + row * p.a_scale.row_pitch);
        }
      });
    }
  }

  /// Both producer warps work out the same schedule.
  template <bool scales>
  static AW_DEVICE void produce(const HopperArguments& arguments, Ring ring) {
    const Problem& p = arguments.problem;
    const Steps steps = own_steps(p);
    // A dense schedule reads no memory, so it is ready by the time that the earlier kernels end.
    if (p.form != Form::dense) {
      sm90::prefetch_line(p.indices);
      sm90::wait_for_earlier_kernels();
    }
    const Place place{simt::block_index() / cluster, arguments.clusters, paired, paired ? simt::block_index() % 2 : 0};
    bool prefetches = arguments.prefetches;
    int lead = arguments.constant_weights ? Ring::head_start : 0;
    for_each_work<bm, width, parts>(p, place, [&](const Work& work) {
      if (scales) {
        if (prefetches) prefetch(arguments, work, steps);
        prefetches = false;
        fetch_scales(arguments, ring, work, steps);
      } else if (sm90::elect_one()) {
        fetch_tiles(arguments, ring, work, steps, lead);
      }
      lead = 0;
      __syncwarp();
      ring.advance(steps.end - steps.first);
    });
    const sm90::Barrier filled = ring.wait_free();
    if (scales) {
      filled.arrive();
    } else if (sm90::elect_one()) {
      simt::store_shared(notes_base + ring.stage() * note_bytes + work_at, Work{});
      filled.arrive();
    }
    // The block must outlive the other's last signals to its barriers.
    for (int stage = 1; paired && !scales && stage < stages; ++stage) {
      ring.advance();
      ring.wait_free();
    }
  }

  /// A thread's share of a stage's notes.
  struct Scales {
    float a[2];
    float4 b;

    static AW_DEVICE Scales of(const Ring& ring, int warp) {
      const int notes = notes_base + ring.stage() * note_bytes;
      const int own = notes + 4 * (16 * warp + tile::lane_index() / 4);
      return {{simt::load_shared<float>(own), simt::load_shared<float>(own + 32)},
              simt::load_shared<float4>(notes + b_scales_at)};
    }

    /// sums += block · scales, for a tile that starts at `column`.
    AW_DEVICE void add(Sums& sums, const Sums& block, int part, int column) const {
      const int boundary = scale_block - (column + part * width) % scale_block;
      AW_UNROLL
      for (int first = 0; first < width; first += scale_grain) {
        const float b_scale = first == 0 || first < boundary ? (part == 0 ? b.x : b.z) : (part == 0 ? b.y : b.w);
        const float factors[2] = {a[0] * b_scale, a[1] * b_scale};
        AW_UNROLL
        for (int i = first / 2; i < (first + scale_grain) / 2; ++i) sums[i] += block[i] * factors[i / 2 % 2];
      }
    }
  };

  /// Parts `first` to `end` of a tile that starts at `column`. The matrix unit may be idle from a warpgroup's last
  /// addition to its next product, so the next stage is looked at before, while the last product runs.
  template <int first, int end>
  static AW_DEVICE void multiply(Sums (&sums)[parts], Ring& ring, int steps, int column, int warp, bool releases) {
    auto a = sm90::SharedOperand::at(ring.stage() * stage_bytes + warp / 4 * 64 * scale_block);
    auto b = sm90::SharedOperand::at(ring.stage() * stage_bytes + a_bytes);
    constexpr bool scales_ahead = parts == 1;  // With two parts, timing shows no gain.
    Scales next{};
    bool ready = false;
    AW_ROLLED
    for (int step = 0; step < steps; ++step) {
      if (!ready) ring.wait_filled();
      const Scales scales = scales_ahead && ready ? next : Scales::of(ring, warp);
      const int stage = ring.stage();
      AW_UNROLL
      for (int part = first; part < end; ++part) {
        Sums block;
        sm90::pin(block);
        sm90::begin_products();
        AW_UNROLL
        for (int k = 0; k < scale_block; k += 32)
          sm90::multiply_fp8(block, a.advanced(k), b.advanced(part * part_bytes + k), k > 0);
        sm90::commit_products();
        if (part == end - 1) {
          ring.advance();
          const int apart = ring.stage() == 0 ? (1 - stages) * stage_bytes : stage_bytes;
          a = a.advanced(apart);
          b = b.advanced(apart);
          ready = ring.is_filled();
          if (scales_ahead && ready) next = Scales::of(ring, warp);
        }
        sm90::wait_products<0>();
        sm90::pin(block);
        if (part == end - 1 && releases) paired ? ring.release_to_pair(stage) : ring.release(stage);
        scales.add(sums[part], block, part, column);
        sm90::pin(sums[part]);
      }
    }
  }

  template <class T>
  static AW_DEVICE void store_live(const Problem& p, const Sums& sums, const Segment& live, int row, int column) {
    const int n = column + tile::lane_index() % 4 * 2;
    AW_UNROLL
    for (int lower = 0; lower < 2; ++lower) {
      const int m = row + tile::lane_index() / 4 + 8 * lower;
      const int live_columns = m >= live.first && m < live.end ? p.n - n : 0;
      T* out = reinterpret_cast<T*>(p.out.at(live.batch, m)) + n;
      AW_UNROLL
      for (int i = 0; i < width / 4; ++i) {
        const int own = i / 2 * 8 + i % 2;
        if (own < live_columns) simt::store_global(out + own, narrow<T>(sums[i / 2 * 4 + i % 2 + 2 * lower]));
      }
    }
  }

  static AW_DEVICE void store(const HopperArguments& arguments, const Sums& sums, const Work& work, int part, int warp,
                              int& slot) {
    const Problem& p = arguments.problem;
    const int row = work.row + 16 * warp;
    const int column = work.column + part * width;
    const Segment& live = work.segment;
    if (row >= live.end || row + 16 <= live.first) return;
    // The copy engine writes whole boxes, so rows of which some are dead are stored with predicates.
    if (arguments.staged_stores && row >= live.first && lesser(row + 16, p.m) <= live.end) {
      const sm90::Box first{arguments.out, row, column, live.batch};
      const int offset = output_base + warp / k_parts * Output::warp_bytes + slot * Output::slot_bytes;
      slot = (slot + 1) % config.staged_parts;
      p.out_type == DType::bf16 ? Output::template store<BF16>(sums, first, offset)
                                // NOLINTNEXTLINE(misc-redundant-expression): the types differ.
                                : Output::template store<F16>(sums, first, offset);
      return;
    }
    if (p.out_type == DType::f32) {
      store_live<float>(p, sums, live, row, column);
    } else {
      p.out_type == DType::bf16 ? store_live<BF16>(p, sums, live, row, column)
                                : store_live<F16>(p, sums, live, row, column);
    }
  }

  static AW_DEVICE void consume(const HopperArguments& arguments, Ring ring, const Merge& merge, int warp) {
    const int steps = own_steps(arguments.problem).end - own_steps(arguments.problem).first;
    int slot = 0;
    while (true) {
      ring.wait_filled();
      const auto work = simt::load_shared<Work>(notes_base + ring.stage() * note_bytes + work_at);
      const auto live_parts = static_cast<int>(simt::shuffle(work.parts, 0));
      if (live_parts == 0) break;
      Sums sums[parts] = {};
      // The first part runs ahead at the end, so that its rows have left shared memory when the second's come.
      constexpr int lead_steps = 2;
      const bool has_second = parts > 1 && live_parts > 1;
      const int apart = has_second ? lesser(steps, +lead_steps) : steps;
      if constexpr (parts > 1) multiply<0, parts>(sums, ring, steps - apart, work.column, warp, /*releases=*/true);
      Ring behind = ring;
      multiply<0, 1>(sums, ring, apart, work.column, warp, /*releases=*/!has_second);
      if (k_parts > 1 && !merge.merge(sums[0], warp)) continue;
      store(arguments, sums[0], work, 0, warp, slot);
      if (!has_second) continue;
      multiply<parts - 1, parts>(sums, behind, apart, work.column, warp, /*releases=*/true);
      store(arguments, sums[parts - 1], work, 1, warp, slot);
    }
    Output::finish();
  }

  static AW_DEVICE void run(const HopperArguments& arguments) {
    const Ring ring(ring_base);
    const Merge merge(k_parts, inbox_base, ring_base + Ring::shared_bytes);
    const auto warp = static_cast<int>(simt::shuffle(tile::warp_index(), 0));
    if (simt::thread_index() == 0) {
      for (const sm90::TensorMap* map : {&arguments.a, &arguments.b}) sm90::prefetch_map(*map);
      if (arguments.staged_stores) sm90::prefetch_map(arguments.out);
      if (k_parts > 1) merge.init();
      ring.init(paired ? 2 * warps : warps, /*producer_arrivals=*/1 + 32);
    }
    simt::barrier();
    if (cluster > 1) sm90::cluster_barrier();
    sm90::let_next_kernel_start();
    if (warp >= warps) {
      Roles::become_producer();
      if (warp == warps) produce</*scales=*/false>(arguments, ring);
      if (warp == warps + 1) produce</*scales=*/true>(arguments, ring);
    } else {
      Roles::become_consumer();
      sm90::wait_for_earlier_kernels();
      consume(arguments, ring, merge, warp);
    }
  }
};

}  // namespace anywarp::fp8_gemm
