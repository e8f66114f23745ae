#pragma once

// Decoding, for tiles of 16 rows. Each warp takes every so many groups of 16 keys through a ring of its own, so none
// waits for another until their partial results are merged. A block takes its units as in any tier: see units.hpp.
//
// The *clustered* form needs no second launch, for a single sequence or for short ones. Some clusters share each
// sequence's last tile, and one more warp only prefetches. Idle blocks for tiles that decodes seldom have would cost a
// small batch a seventh of its time, so the same blocks then take any earlier ones.

#include "kernels/attention/early_units.hpp"
#include "kernels/attention/hopper_decode_merge.hpp"
#include "kernels/attention/hopper_layout.hpp"

namespace anywarp::attention {

struct DecodeArguments {
  VectorMaps keys, values;
  Arguments common;  // Its schedule's blocks of keys are groups.
  Sharers sharers;
  Sharers alone;  // One block.
  bool permuted_values;
  bool prefetches;
  bool small_pages;  // Whether a group may span several. Those are gathered, and so is fp8.
};

/// T is as in DecodeWarp. A `plain` kernel has no softcap or ALiBi.
template <class T, int preset, bool clustered, bool plain = false>
class DecodeKernel {
  static constexpr DecodeTile config = presets::decode_native[preset];
  static constexpr int head = config.head, warps = config.warps, stages = config.stages;
  static constexpr bool fp8 = config.fp8;
  using Group = GroupCopy<head>;
  using Warp = DecodeWarp<T, head, fp8>;
  using Record = tile::SharedRecord<Unit>;

  static constexpr int group_bytes = Warp::Group::bytes;
  static constexpr int stage_bytes = 2 * group_bytes, ring_bytes = stages * stage_bytes;
  using Merge = DecodeMerge<head, clustered, warps, ring_bytes>;
  static constexpr int record_base = Merge::end, barrier_base = record_base + warps * Record::bytes;
  static constexpr int units_base = barrier_base + 8 * warps * stages;
  using WarpUnits = EarlyUnits<units_base, warps>;
  using Rest = tile::SharedRecord<WarpUnits>;
  static constexpr int rest_base = WarpUnits::end;

 public:
  static constexpr int threads = 32 * (warps + (clustered ? 1 : 0));
  static constexpr int blocks_per_multiprocessor =
      clustered ? +DecodeTile::clustered_blocks : +config.blocks_per_multiprocessor;
  static constexpr int shared_bytes = clustered ? units_base : rest_base + warps * Rest::bytes;

  static AW_DEVICE void run(const DecodeArguments& arguments) {
    const int warp = uniform(tile::warp_index());
    if (!fp8 && tile::lane_index() == 0) {
      for (int stage = 0; stage < stages && warp < warps; ++stage) landed(warp, stage).init(1);
      if (clustered && warp == warps) Merge::init();
      sm90::publish_barriers();
    }
    simt::barrier();
    if constexpr (clustered) {
      run_in_clusters(arguments, warp);
    } else {
      run_units(arguments, warp);
    }
  }

 private:
  static AW_DEVICE void run_units(const DecodeArguments& arguments, int warp) {
    const Arguments& a = arguments.common;
    if (warp == 0) prefetch_lengths(a.problem, 16 * tile::lane_index());
    if (warp == 1 && !fp8 && !arguments.small_pages) prefetch_maps(arguments);
    const auto wait = [&](const Unit& guess) {
      if (arguments.prefetches) Warp::prefetch(a.problem, guess, guess.first_block + warp);
      sm90::wait_for_earlier_kernels();
      // Only now, so that the merge may read the lengths before it waits.
      sm90::let_next_kernel_start();
    };
    const Rest rest{rest_base + warp * Rest::bytes};
    WarpUnits units(a.problem);
    u32 phases = 0;
    AW_ROLLED
    for (bool is_first = true;; is_first = false) {
      const Unit unit = units.next(a, wait);
      if (uniform(unit.rows) == 0) return;
      if (!is_first) free_rings();
      if (tile::lane_index() == 0) rest.store(units);
      DecodeKernel(arguments, arguments.alone, unit, warp, phases).compute();
      units = rest.load();
    }
  }

  static AW_DEVICE void run_in_clusters(const DecodeArguments& arguments, int warp) {
    const Problem& p = arguments.common.problem;
    const Schedule& schedule = arguments.common.schedule;
    const Sharers& sharers = arguments.sharers;
    if (sharers.parts > 1) sm90::arrive_at_cluster();
    if (warp == warps) return prefetch(arguments);

    if (sharers.parts > 1) sm90::wait_for_cluster();
    sm90::wait_for_earlier_kernels();
    const Unit last = unit_of<tile::GlobalMemory>(arguments);
    if (uniform(last.rows) == 0) {
      if (last.sequence.is_bad() && sharers.rank() == 0 && sharers.member() == 0)
        mark_bad_lengths<tile::GlobalMemory>(p, last.sequence, last.head, simt::thread_index(), 32 * warps);
      return;
    }
    u32 phases = 0;
    const Record record{record_base + warp * Record::bytes};
    if (sharers.member() < uniform(busy_members(sharers, last))) {
      DecodeKernel(arguments, sharers, last, warp, phases).compute();
    } else {
      if (tile::lane_index() == 0) record.store(last);
      __syncwarp();
    }
    // Each earlier tile by one block alone, since the cluster's and the workspace's merges serve only once.
    AW_ROLLED
    for (int tile = 1 + sharers.place(); !sharers.is_lone(); tile += sharers.parts * sharers.clusters) {
      const Unit before = record.load();
      if (tile >= uniform(schedule.tiles_of(p, before.sequence))) return;
      free_rings();
      const Unit unit = schedule.unit_of(p, before.sequence, tile, before.head);
      DecodeKernel(arguments, arguments.alone, unit, warp, phases).compute();
    }
  }

  /// They are where the last unit was merged.
  static AW_DEVICE void free_rings() {
    sm90::publish_shared_writes();
    sm90::wait_at(/*barrier=*/1, 32 * warps);
  }

  static AW_DEVICE void prefetch_maps(const DecodeArguments& arguments) {
    for (const VectorMaps* maps : {&arguments.keys, &arguments.values}) {
      if (arguments.common.problem.pages > 0) sm90::prefetch_map(maps->cached);
      if (arguments.common.problem.has_new_keys) sm90::prefetch_map(maps->fresh);
    }
  }

  static AW_DEVICE sm90::Barrier landed(int warp, int stage) {
    return {ptx::shared_address(barrier_base + 8 * (warp * stages + stage))};
  }

  template <class Memory>
  static AW_DEVICE Unit unit_of(const DecodeArguments& arguments) {
    const Problem& p = arguments.common.problem;
    const int index = arguments.sharers.unit();
    return arguments.common.schedule.unit_of(p, p.sequence<Memory>(index / p.kv_heads), 0, index % p.kv_heads);
  }

  static AW_DEVICE int busy_members(const Sharers& sharers, const Unit& unit) {
    return sharers.busy_members(ceil_div(unit.end_block, +warps));
  }

  /// A block's groups go to its warps in turn.
  static AW_DEVICE int group_of(const Sharers& sharers, const Unit& unit, int turn) {
    return turn * sharers.blocks_of(busy_members(sharers, unit)) + sharers.place();
  }

  /// While the earlier kernels end, each warp's first group, into the L2. A whole ring's would take 5% longer.
  static AW_DEVICE void prefetch(const DecodeArguments& arguments) {
    const Problem& p = arguments.common.problem;
    const Sharers& sharers = arguments.sharers;
    // Clusters that may well be idle keep out of the way, and the first prefetches for them.
    if (sharers.has_spares && sharers.member() > 0) return;
    prefetch_maps(arguments);
    if (!arguments.prefetches) return;
    const Unit unit = unit_of<EarlyMemory>(arguments);
    const int busy = busy_members(sharers, unit);
    if (sharers.member() >= busy) return;
    if (tile::lane_index() / 2 < unit.live_rows)
      sm90::prefetch_line(unit.query(p, tile::lane_index() / 2) + tile::lane_index() % 2 * head);
    const int lane = tile::lane_index();
    const int index = sharers.has_spares ? lane * sharers.parts + sharers.rank() : group_of(sharers, unit, lane);
    if (lane >= (sharers.has_spares ? warps * busy : +warps) || index >= unit.end_block) return;
    const KeyBlock block = unit.block(index, group_keys);
    const Group group(p, unit, block, block.first, page_of<EarlyMemory>(p, unit, block, block.begin).value());
    AW_UNROLL
    for (int box = 0; box < 2 * Group::most_boxes; ++box) {
      const bool values = box >= Group::most_boxes;
      group.prefetch(values ? arguments.values : arguments.keys, values, box % Group::most_boxes);
    }
  }

  AW_DEVICE DecodeKernel(const DecodeArguments& arguments, const Sharers& sharers, const Unit& unit, int warp,
                         u32& phases)
      : arguments_(arguments),
        p_(arguments.common.problem),
        sharers_(sharers),
        unit_(unit),
        phases_(phases),
        warp_(warp),
        first_group_(clustered ? group_of(sharers, unit, warp) : unit.first_block + warp),
        groups_apart_(clustered ? warps * sharers.blocks_of(busy_members(sharers, unit)) : +warps) {}

  AW_DEVICE void compute() {
    const LoadedIndex next_page = begin();
    if (clustered) Merge(arguments_.common, unit_, sharers_, warp_).prepare();
    attend(next_page);
    // Read again, so that what only the merge needs of it takes no registers until now.
    const Unit unit = record().load();
    own_.close(p_, unit, lacks_page_);
    Merge(arguments_.common, unit, sharers_, warp_).merge(own_);
  }

  AW_DEVICE bool has_small_pages() const { return !clustered && arguments_.small_pages; }
  AW_DEVICE bool gathers() const { return fp8 || has_small_pages(); }
  AW_DEVICE Record record() const { return {record_base + warp_ * Record::bytes}; }
  AW_DEVICE int group(int taken) const { return first_group_ + taken * groups_apart_; }
  AW_DEVICE int keys_at(int stage) const { return warp_ * ring_bytes + stage * stage_bytes; }

  AW_DEVICE KeyBlock block_of(int index) const { return Warp::block_of(unit_, index); }

  /// Of a group's first key, or with small pages of this lane's.
  AW_DEVICE LoadedIndex page(int taken) const {
    if (group(taken) >= unit_.end_block) return {};
    const KeyBlock block = block_of(group(taken));
    return page_of<tile::GlobalMemory>(p_, unit_, block,
                                       block.nearest_live(has_small_pages() ? tile::lane_index() % group_keys : 0));
  }

  AW_DEVICE void fetch(int taken, int stage, int page) {
    if (group(taken) < unit_.end_block) {
      const KeyBlock block = block_of(group(taken));
      lacks_page_ |= lacks_page(p_, block, page);
      gathers() ? gather(block, keys_at(stage), page) : load(block, stage, page);
    }
    if (gathers()) sm90::commit_copies();
  }

  AW_DEVICE void load(const KeyBlock& block, int stage, int page) const {
    if (!sm90::elect_one()) return;
    const Group copy(p_, unit_, block, block.first, page);
    const auto policy = sm90::CachePolicy::of(/*used_once=*/true);
    landed(warp_, stage).arrive_expecting(stage_bytes);
    AW_UNROLL
    for (int box = 0; box < 2 * Group::most_boxes; ++box) {
      const bool values = box >= Group::most_boxes;
      copy.start(values ? arguments_.values : arguments_.keys, values, box % Group::most_boxes,
                 keys_at(stage) + (values ? group_bytes : 0), Group::box_bytes, landed(warp_, stage), policy);
    }
  }

  AW_DEVICE void gather(const KeyBlock& block, int keys, int page) const {
    Warp::gather(p_, unit_, block, page, keys, [](int key, u32 chunk) {
      return fp8 ? typename Warp::Group{0}.offset(key, chunk) : Group::template key_offset<false>(key, chunk);
    });
  }

  /// Starts the queries and a ring of keys on their way. Returns the page of the group after those.
  AW_DEVICE LoadedIndex begin() {
    const int lane = tile::lane_index();
    LoadedIndex pages = page(has_small_pages() ? 0 : lesser(lane, +stages));
    own_.load_queries(p_, unit_);
    if (lane == 0) record().store(unit_);
    const auto page_at = [&](int stage) {
      return tile::Warp::of_lane(pages.value(), has_small_pages() ? lane : stage);
    };
    AW_ROLLED
    for (int stage = 0; stage < stages; ++stage) {
      fetch(stage, stage, page_at(stage));
      if (has_small_pages()) pages = page(stage + 1);
      __syncwarp();
    }
    own_.prepare_queries(p_, unit_);
    return {page_at(stages), 0};
  }

  AW_DEVICE void attend(LoadedIndex next_page) {
    const int end = uniform(unit_.end_block);
    AW_ROLLED
    for (int taken = 0; group(taken) < end; ++taken) {
      const int stage = taken % stages;
      const KeyBlock block = block_of(group(taken));
      const int own_page = next_page.value();
      // Any sooner, and what the next kernel prefetches would compete with these keys, instead of filling the merge.
      if (clustered && group(taken + stages + 1) >= end) sm90::let_next_kernel_start();
      next_page = page(taken + stages + 1);
      if (gathers()) {
        sm90::wait_for_copies_but<stages - 1>();
        __syncwarp();
      } else {
        landed(warp_, stage).wait(phases_ >> stage & 1);
        phases_ ^= 1U << stage;
      }
      if (!fp8 && p_.values_run_along_tokens && uniform(block.cached ? 1 : 0) != 0) {
        absorb</*split=*/true>(group(taken), block, keys_at(stage));
      } else {
        absorb</*split=*/false>(group(taken), block, keys_at(stage));
      }
      __syncwarp();
      fetch(taken + stages, stage, own_page);
      __syncwarp();
    }
  }

  template <bool split>
  AW_DEVICE void absorb(int index, const KeyBlock& block, int keys) {
    const int lane = tile::lane_index();
    own_.absorb(
        p_, block, keys, [](int key, int chunk) { return Group::template key_offset<split>(key, chunk); },
        [&](auto& scores) {
          const bool masked = uniform(unit_.needs_mask(block, group_keys) ? 1 : 0) != 0;
          score<plain>(own_.softmax, p_, record(), index, group_keys, masked, 0, scores);
        },
        [&](int step) {
          const int offset = split ? Group::element_offset(16 * step + lane % 8 + lane / 16 * 8, lane / 8 % 2,
                                                           arguments_.permuted_values)
                                   : Group::template key_offset<false>(lane % 16, 2 * step + lane / 16);
          return ptx::ldmatrix_x4<!split>(keys + group_bytes + offset);
        });
  }

  const DecodeArguments& arguments_;
  const Problem& p_;
  const Sharers& sharers_;
  const Unit& unit_;
  u32& phases_;  // A bit for each of the warp's stages.
  int warp_, first_group_, groups_apart_;
  bool lacks_page_ = false;
  Warp own_;
};

}  // namespace anywarp::attention
