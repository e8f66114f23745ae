#pragma once

// Hopper's GEMM, for any main loop. Blocks are persistent, unless a cluster splits K: then it has one tile, and sums it
// through distributed shared memory.
//
// Producer warps feed the consumer warpgroups. One schedules, one keeps a ring of stages filled through TMA, one
// fetches scales and biases, and the fourth helps to gather rows, or else prefetches the first weights. They share
// their warp schedulers with the consumers, so whatever they do in a step slows the MMAs.

#include "kernels/gemm/sm90/affines.hpp"
#include "kernels/gemm/sm90/gathered_tokens.hpp"
#include "kernels/gemm/sm90/scheduler.hpp"

namespace anywarp::gemm {

/// A Loop has:
///   Roles, paired, fused      its warps, and its preset's options
///   part_rows, most_parts     a tile's weights; in a pair, `most_parts` counts boxes
///   token_boxes, weight_boxes the most that a stage has along K
///   token_box_k               the K of one of the former
///   has_scales                whether its epilogue may have any
///   dense_only                whether it never has groups of rows
///   may_follow_runs           whether its rows may be contiguous groups
///   may_gather, Gather        whether its tokens may be any rows of x, and what copies those
///   scale_arrivals            what `fetch_scales(arguments, work, ring)` adds to a stage's barrier
///   layout(arguments), consume(arguments, warp)
template <class Loop>
class Shell {
  static constexpr bool paired = Loop::paired;
  static constexpr int start_barrier = 2, loads_barrier = 3;
  using Order = TileOrder<paired>;

 public:
  static constexpr int threads = Loop::Roles::threads, blocks_per_multiprocessor = 1, shared_bytes = Layout::most_bytes;

  static AW_DEVICE void run(const Arguments& a) {
    const int warp = tile::Warp::of_lane(tile::warp_index(), 0);
    if (warp == 2 && sm90::elect_one()) {
      sm90::prefetch_map(a.w);
      sm90::prefetch_map(a.x);
    }
    // The first loads wait for the longest of the warps' ways to `start`, so each has its own share of the set-up.
    const int warps = 4 * a.consumers;
    if (warp < warps) {
      if (warp < 4) take_head_start(a, warp);
      if (tile::lane_index() == 0) set_up_ring(a, warp, warps);
      start(a);
      Loop::Roles::become_consumer();
      Loop::consume(a, warp);
      return;
    }
    Loop::Roles::become_producer();
    if (warp == warps) return fetch_tiles(a);
    if (warp == warps + 1) return schedule(a);
    if (Loop::fused && warp == warps + 2 && tile::lane_index() == 0) AffineTable::init(warps);
    start(a);
    if (warp == warps + 2) fetch_scales(a);
    if (warp != warps + 3) return;
    if (gathers(a)) return help_to_gather(a);
    if (!is_dense(a)) prefetch(a, Order::template early_first<Loop::may_follow_runs>(a.problem, a.grid));
  }

 private:
  static AW_DEVICE bool is_dense(const Arguments& a) {
    return Loop::dense_only || a.problem.scheduler.row_map == RowMap::dense;
  }

  static AW_DEVICE bool gathers(const Arguments& a) { return Loop::may_gather && a.x_rows != nullptr; }

  /// A dense schedule reads no memory, so any warp can find this for itself.
  static AW_DEVICE Work first_dense_work(const Arguments& a) {
    return Order::dense_work(a.problem, a.grid, Order::cluster(a.grid));
  }

  /// Three warps for the weights, and one for the tokens.
  static AW_DEVICE void take_head_start(const Arguments& a, int warp) {
    a.head_starts[warp / 3].prefetch(simt::block_index() / a.grid.splits, a.own_units().first,
                                     simt::thread_index() % 96, warp < 3 ? 96 : 32);
  }

  /// Barriers that a launch does not need cost less than the jumps round them would.
  static AW_DEVICE void set_up_ring(const Arguments& a, int warp, int warps) {
    if (!paired) Arguments::merged(warp).init(1);
    if (warp < 4) {
      AW_UNROLL
      for (int first = 0; first < Layout::most_stages; first += 4) {
        Loop::layout(a).ring().init_stage(first + warp, paired ? 2 * warps : warps,
                                          1 + Loop::scale_arrivals + (gathers(a) ? 32 * gathering_warps : 0));
      }
    }
    sm90::publish_barriers();
  }

  /// By every warp but the one that loads, once its own barriers are ready. One that `waits` may then use the others'.
  static AW_DEVICE void start(const Arguments& a, bool waits = true) {
    const int present = Loop::Roles::threads_with(a.consumers);
    __syncwarp();
    sm90::arrive_at(loads_barrier, present);
    waits ? sm90::wait_at(start_barrier, present - 32) : sm90::arrive_at(start_barrier, present - 32);
    join_cluster(a);
    if (paired && waits) sm90::wait_for_cluster();  // With a split, the merge does.
  }

  static AW_DEVICE void join_cluster(const Arguments& a) {
    if (paired || a.grid.splits > 1) sm90::arrive_at_cluster();
    sm90::let_next_kernel_start();
  }

  /// The warp that loads waits last, so that no other waits for it.
  static AW_DEVICE void start_loads(const Arguments& a) {
    sm90::wait_at(loads_barrier, Loop::Roles::threads_with(a.consumers));
    if (paired) sm90::wait_for_cluster();
  }

  static AW_DEVICE void announce(sm90::Ring<Layout::records>& works, const Work& work) {
    works.send(Layout::record(works.stage()), work);
  }

  static AW_DEVICE void schedule(const Arguments& a) {
    const Problem& p = a.problem;
    auto works = Layout::works();
    if (tile::lane_index() < Layout::records)
      works.init_stage(tile::lane_index(), 4 * a.consumers + 2 + (gathers(a) ? 1 : 0), /*producer_arrivals=*/1);
    sm90::publish_barriers();
    start(a, /*waits=*/false);
    if (is_dense(a)) {
      AW_ROLLED
      for (int item = Order::cluster(a.grid);; item += a.grid.clusters) {
        const Work work = Order::dense_work(p, a.grid, item);
        announce(works, work);
        if (work.parts == 0) return;
      }
    }
    sm90::prefetch_line(p.scheduler.indices.data);
    sm90::wait_for_earlier_kernels();
    const auto pass_on = [&](const Work& work) { announce(works, work); };
    const auto wait_to_claim = [&] {
      auto later = works;
      later.advance(Layout::records - a.grid.claim_lead);
      later.wait_free();
    };
    if (Loop::may_follow_runs && a.grid.follows_runs) {
      Order::for_each_in_runs(p, a.grid, pass_on);
    } else {
      Order::for_each_grouped(p, a.grid, pass_on, wait_to_claim);
    }
    announce(works, Work{});
    p.mark_bad_rows<tile::GlobalMemory>(32 * simt::block_index() + tile::lane_index(),
                                        32 * i64{a.grid.clusters} * (paired ? 2 : +a.grid.splits));
  }

  /// A tile's weights are a stack of boxes. Gated, those are the gates and their partners by turns.
  struct Boxes {
    const Arguments& a;
    const Work& work;
    int count;

    AW_DEVICE Boxes(const Arguments& arguments, const Work& own) : a(arguments), work(own) {
      const Epilogue& epilogue = a.problem.epilogue;
      const bool halves = a.boxes.rows < a.grid.part_columns && epilogue.columns - work.column > a.boxes.rows;
      count = epilogue.gated || halves ? 2 * work.parts : +work.parts;
    }

    AW_DEVICE int row(int box) const {
      const Epilogue& epilogue = a.problem.epilogue;
      return work.column + (epilogue.gated ? box / 2 * a.boxes.rows + box % 2 * epilogue.columns : box * a.boxes.rows);
    }
  };

  static AW_DEVICE Arguments::Range own_steps(const Arguments& a) {
    const Arguments::Range units = a.own_units();
    const int unit_steps = a.unit_k > a.depth ? 2 : 1;
    return {units.first * unit_steps, units.end * unit_steps};
  }

  static AW_DEVICE void fetch_tiles(const Arguments& a) {
    const Layout& layout = Loop::layout(a);
    const Arguments::Range steps = own_steps(a);
    const auto token_policy = sm90::CachePolicy::of(/*used_once=*/false);
    const auto weight_policy = sm90::CachePolicy::of(a.boxes.used_once);
    const int token_box_bytes = a.grid.tokens * sm90::box_row_bytes;
    const int token_boxes = Loop::token_boxes > 1 ? layout.token_bytes / token_box_bytes : 1;
    const int box_bytes = a.boxes.rows * a.boxes.row_bytes;
    auto ring = layout.ring();
    // The first tokens queue behind the weights that lead, so those are not the whole ring.
    int lead = a.constant_weights ? layout.stages / 2 : 0;

    join_cluster(a);
    bool has_started = !is_dense(a);
    if (has_started) start_loads(a);
    auto works = Layout::works();
    AW_ROLLED
    for (Work work = has_started ? announced(works) : first_dense_work(a); work.parts > 0; work = announced(works)) {
      const Boxes boxes(a, work);
      const int bytes = token_boxes * lesser(a.grid.tokens, a.problem.m()) * sm90::box_row_bytes +
                        boxes.count * a.boxes.along_k * box_bytes;
      const auto tokens = [&](int step, int stage, sm90::Barrier filled) {
        AW_UNROLL
        for (int box = 0; box < Loop::token_boxes; ++box) {
          if (box >= token_boxes) break;
          sm90::load_box(layout.stage(stage) + box * token_box_bytes,
                         {a.x, work.row, step * a.depth + box * Loop::token_box_k, work.segment.batch}, filled,
                         token_policy);
        }
      };
      const auto place = [&](int stage, int box) { return layout.stage(stage) + layout.token_bytes + box * box_bytes; };
      const auto fill = [&](auto weights) {
        if (!has_started) start_loads(a);
        ring.fill(steps.first, steps.end, lead, bytes, tokens, weights);
      };
      const auto load = [&](int box, int row, int step, int stage, sm90::Barrier filled) {
        const int first = step * a.boxes.stage_elements;
        sm90::load_box(place(stage, box), {a.w, row, first, work.segment.matrix}, filled, weight_policy);
        if (Loop::weight_boxes == 1 || a.boxes.along_k == 1) return;
        sm90::load_box(place(stage, box) + (layout.stage_bytes - layout.token_bytes) / 2,
                       {a.w, row, first + sm90::box_row_bytes, work.segment.matrix}, filled, weight_policy);
      };
      // Each case has a loop of its own, since a step's every instruction counts where stages are small.
      if (paired && work.shares_weights) {
        const int own = Order::half();
        const int row = boxes.row(own);
        fill([&](int step, int stage, sm90::Barrier filled) {
          if (own >= boxes.count) return;
          sm90::load_box_for_pair(place(stage, own), {a.w, row, step * a.boxes.stage_elements, work.segment.matrix},
                                  filled, weight_policy);
        });
      } else if (gathers(a)) {
        const typename Loop::Gather rows(a, work, 0);
        AW_ROLLED
        for (int step = steps.first; step < steps.end; ++step, ring.advance()) {
          const sm90::Barrier filled = ring.wait_free();
          if (sm90::elect_one()) {
            filled.arrive_expecting(boxes.count * a.boxes.along_k * box_bytes);
            AW_UNROLL
            for (int box = 0; box < 2 * Loop::most_parts && box < boxes.count; ++box)
              load(box, boxes.row(box), step, ring.stage(), filled);
          }
          __syncwarp();
          rows.copy(layout.stage(ring.stage()), step, filled);
        }
      } else if (Loop::fused && a.problem.epilogue.gated) {
        fill([&](int step, int stage, sm90::Barrier filled) {
          AW_UNROLL
          for (int part = 0; part < Loop::most_parts; ++part) {
            if (part >= work.parts) break;
            load(2 * part, work.column + part * a.boxes.rows, step, stage, filled);
            load(2 * part + 1, work.column + part * a.boxes.rows + a.problem.epilogue.columns, step, stage, filled);
          }
        });
      } else {
        fill([&](int step, int stage, sm90::Barrier filled) {
          AW_UNROLL
          for (int box = 0; box < Loop::most_parts; ++box) {
            if (box > 0 && box >= boxes.count) break;
            load(box, work.column + box * a.boxes.rows, step, stage, filled);
          }
        });
      }
      lead = 0;
      has_started = true;
      works.release(works.stage());
      works.advance();
    }
    if (!has_started) start_loads(a);
    // The block must outlive the other's last signals to its barriers.
    for (int stage = 0; paired && stage < layout.stages; ++stage, ring.advance()) ring.wait_free();
  }

  static AW_DEVICE void help_to_gather(const Arguments& a) {
    const Arguments::Range steps = own_steps(a);
    auto ring = a.layout.ring();
    for_each_announced([&](const Work& work) {
      const typename Loop::Gather rows(a, work, 1);
      AW_ROLLED
      for (int step = steps.first; step < steps.end; ++step, ring.advance())
        rows.copy(a.layout.stage(ring.stage()), step, ring.wait_free());
    });
  }

  static AW_DEVICE void fetch_scales(const Arguments& a) {
    if (a.staged_stores && sm90::elect_one()) sm90::prefetch_map(a.out);
    auto ring = Loop::layout(a).ring();
    AffineTable table;
    for_each_announced([&](const Work& work) {
      Loop::fetch_scales(a, work, ring);
      if (Loop::fused) table.fill<Loop::part_rows, Loop::has_scales>(a, work);
    });
  }

  /// A grouped launch's head start: each lane brings one step's weights into the L2.
  static AW_DEVICE void prefetch(const Arguments& a, const Work& work) {
    const Arguments::Range steps = own_steps(a);
    const int step = steps.first + tile::lane_index();
    if (work.parts == 0 || step >= lesser(steps.end, steps.first + (a.layout.stages + 2) / 3)) return;
    const Weights& w = a.problem.w;
    if (w.format == Format::block_fp8 && w.scale.data != nullptr)
      sm90::prefetch_line(w.scale_at(work.segment.matrix, work.column, step * a.depth / scale_block));
    if (work.row >= Order::rows(a.grid)) return;
    const Boxes boxes(a, work);
    AW_ROLLED
    for (int box = Order::half(); box < boxes.count; box += paired ? 2 : 1) {
      AW_UNROLL
      for (int along = 0; along < Loop::weight_boxes && along < a.boxes.along_k; ++along) {
        sm90::prefetch_box(
            {a.w, boxes.row(box), step * a.boxes.stage_elements + along * sm90::box_row_bytes, work.segment.matrix},
            sm90::CachePolicy::of(a.boxes.used_once));
      }
    }
  }
};

}  // namespace anywarp::gemm
