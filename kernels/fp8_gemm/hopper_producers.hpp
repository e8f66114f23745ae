#pragma once

// Three producer warps. One finds the block's work, and the others keep a ring of K blocks filled with its tiles and
// their scales. They share their schedulers with the consumers, so whatever they do in a step slows the products.

#include "kernels/fp8_gemm/hopper_layout.hpp"

namespace anywarp::fp8_gemm {

template <int preset>
class Producers {
  using L = HopperLayout<preset>;
  using Ring = typename L::Ring;
  using Works = typename L::Works;
  using Steps = typename L::Steps;

 public:
  // Each is by a whole warp.

  static AW_DEVICE void find_work(const HopperArguments& arguments) {
    const Problem& p = arguments.problem;
    Works works(L::works_base);
    const auto announce = [&](const Work& work) {
      if (tile::lane_index() == 0) {
        const sm90::Barrier filled = works.wait_free();
        simt::store_shared(L::record(works.stage()), work);
        filled.arrive();
      }
      __syncwarp();
      works.advance();
    };
    // A dense schedule reads no memory, so it is ready by the time that the earlier kernels end.
    if (p.form != Form::dense) {
      sm90::prefetch_line(p.indices);
      sm90::wait_for_earlier_kernels();
    }
    for_each_work<L::bm, L::width, L::parts>(p, place(arguments), announce);
    announce(Work{});
    p.mark_bad_indices<tile::GlobalMemory>(32 * simt::block_index() + tile::lane_index(),
                                           32 * i64{arguments.clusters} * L::config.cluster);
  }

  static AW_DEVICE void fetch_tiles(const HopperArguments& arguments) {
    Ring ring(L::ring_base);
    int lead = arguments.constant_weights ? Ring::head_start : 0;
    for (Works works(L::works_base);; works.advance(), lead = 0) {
      works.wait_filled();
      auto work = simt::load_shared<Work>(L::record(works.stage()));
      // So that the compiler knows them to be the same in every lane.
      for (int* field :
           {&work.segment.batch, &work.segment.group, &work.row, &work.column, &work.parts, &work.shares_weights})
        *field = tile::Warp::of_lane(*field, 0);
      if (work.parts == 0) break;
      fetch_tile(arguments, ring, work, lead);
      works.release(works.stage());
    }
    // The block must outlive the other's last signals to its barriers.
    for (int stage = 0; L::paired && stage < L::stages; ++stage, ring.advance()) ring.wait_free();
  }

  static AW_DEVICE void fetch_scales(const HopperArguments& arguments) {
    const Problem& p = arguments.problem;
    const bool is_masked = p.form == Form::masked;
    if (arguments.prefetches && is_masked)
      prefetch(arguments, likely_first_work<L::bm, L::width, L::parts>(p, place(arguments), arguments.expected_rows));
    Ring ring(L::ring_base);
    bool prefetches = arguments.prefetches && !is_masked;
    for (Works works(L::works_base);; works.advance(), prefetches = false) {
      works.wait_filled();
      const auto work = simt::load_shared<Work>(L::record(works.stage()));
      if (work.parts == 0) return;
      if (prefetches) prefetch(arguments, work);
      fetch_scales_of(arguments, ring, work);
      works.release(works.stage());
    }
  }

 private:
  static AW_DEVICE int half() { return L::paired ? simt::block_index() % 2 : 0; }
  static AW_DEVICE Place place(const HopperArguments& arguments) {
    return {simt::block_index() / L::config.cluster, arguments.clusters, arguments.band, L::paired, half()};
  }
  static AW_DEVICE int boxes_of(const Problem& p, const Work& work) {
    return ceil_div(lesser(work.parts * L::width, p.n - work.column), +L::box_rows);
  }

  static AW_DEVICE void fetch_tile(const HopperArguments& arguments, Ring& ring, const Work& work, int lead) {
    const Problem& p = arguments.problem;
    const Steps steps = L::own_steps(p);
    const int boxes = boxes_of(p, work);
    const int bytes = (lesser(+L::bm, p.m) + boxes * L::box_rows) * scale_block;
    const auto a_policy = sm90::CachePolicy::of(/*used_once=*/false);
    const auto b_policy = sm90::CachePolicy::of(arguments.streams_weights);
    const auto offset = [](int stage, int box) {
      return stage * L::stage_bytes + L::a_bytes + box * L::box_rows * scale_block;
    };
    const auto source = [&](int k, int box) {
      return sm90::Box{arguments.b, work.column + box * L::box_rows, k, work.segment.group};
    };
    const auto fetch_all = [&](auto weights) {
      const auto tokens = [&](int k, int stage, sm90::Barrier filled) {
        sm90::load_box(stage * L::stage_bytes, {arguments.a, work.row, k, work.segment.batch}, filled, a_policy);
      };
      ring.template fill<scale_block, /*whole_warp=*/true>(steps.first * scale_block, steps.end * scale_block, lead,
                                                           bytes, weights, tokens);
    };
    if (L::paired && work.shares_weights) {
      fetch_all([&](int k, int stage, sm90::Barrier filled) {
        if (half() < boxes) sm90::load_box_for_pair(offset(stage, half()), source(k, half()), filled, b_policy);
      });
    } else {
      fetch_all([&](int k, int stage, sm90::Barrier filled) {
        sm90::load_box(offset(stage, 0), source(k, 0), filled, b_policy);
        if (L::paired && boxes > 1) sm90::load_box(offset(stage, 1), source(k, 1), filled, b_policy);
      });
    }
  }

  /// While the earlier kernels end: each lane brings one step's weights into the L2.
  static AW_DEVICE void prefetch(const HopperArguments& arguments, const Work& work) {
    const Problem& p = arguments.problem;
    const Steps steps = L::own_steps(p);
    const int step = steps.first + tile::lane_index();
    if (work.parts == 0 || tile::lane_index() >= L::stages / 2 || step >= steps.end) return;
    sm90::prefetch_line(p.b_scale.at(work.segment.group, work.column / scale_block, step));
    if (work.row >= (L::paired ? 2 : 1) * L::bm || half() >= boxes_of(p, work)) return;
    sm90::prefetch_box({arguments.b, work.column + half() * L::box_rows, step * scale_block, work.segment.group},
                       sm90::CachePolicy::of(arguments.streams_weights));
  }

  static AW_DEVICE void fetch_scales_of(const HopperArguments& arguments, Ring& ring, const Work& work) {
    const Problem& p = arguments.problem;
    const Steps steps = L::own_steps(p);
    const int lane = tile::lane_index();
    const int block = lesser(work.column + lane * L::grain, p.n - 1) / scale_block;
    const char* b_scale = p.b_scale.at(work.segment.group, block, steps.first);
    const auto fetch_all = [&](int rows_a_lane, auto copy_a_scales) {
      const char* a_scale = p.a_scale.at(work.segment.batch, work.row + rows_a_lane * lane, steps.first);
      sm90::wait_for_earlier_kernels();
      AW_ROLLED
      for (int step = steps.first; step < steps.end; ++step, ring.advance()) {
        const sm90::Barrier filled = ring.wait_free();
        const int scales = L::scales(ring.stage());
        copy_a_scales(scales + 4 * rows_a_lane * lane, a_scale);
        if (lane < L::grains) sm90::copy_word(scales + L::b_scales_at + 4 * lane, b_scale);
        filled.arrive_after_copies();
        a_scale += p.a_scale.column_pitch;
        b_scale += p.b_scale.column_pitch;
      }
    };
    if (arguments.scales_in_chunks) {
      fetch_all(4, [&](int offset, const char* first) {
        if (4 * lane < lesser(+L::bm, p.m)) sm90::copy_chunk(offset, first);
      });
    } else {
      fetch_all(1, [&](int offset, const char* first) {
        AW_UNROLL
        for (int row = 0; row < L::bm; row += 32) {
          if (row + lane < p.m) sm90::copy_word(offset + 4 * row, first + row * p.a_scale.row_pitch);
        }
      });
    }
  }
};

}  // namespace anywarp::fp8_gemm
