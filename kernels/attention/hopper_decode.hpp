#pragma once

// Decoding in one launch. Some clusters share 16 rows. Each of their warps takes every so many groups of 16 keys
// through a ring of its own, so no warp waits for another until their sums are merged. One more warp only prefetches.
//
// The grid has only each sequence's last tile: idle blocks for tiles that decodes seldom have would cost a small batch
// a seventh of its time. The blocks of that tile then deal out any earlier ones.

#include "kernels/attention/bad_lengths.hpp"
#include "kernels/attention/hopper_decode_merge.hpp"
#include "kernels/attention/hopper_loads.hpp"
#include "kernels/attention/hopper_rows.hpp"
#include "presets.hpp"

namespace anywarp::attention {

struct DecodeArguments {
  VectorMaps keys, values;
  Arguments common;  // Its schedule has one tile a sequence, one part, and blocks of one group.
  Sharers sharers;
  Sharers alone;  // One block.
  bool permuted_values;
  bool prefetches;
};

template <class T, int head>
class DecodeKernel {
  static constexpr DecodeTile config = presets::decode_native;
  static constexpr int warps = config.warps, stages = config.stages;
  using Group = GroupCopy<head>;
  using Rows = Softmax<T, 1>;
  using Record = tile::SharedRecord<Unit>;
  using Output = tile::Sums<tile::Atom, 1, head / 8>;

  static constexpr int stage_bytes = 2 * Group::bytes, ring_bytes = stages * stage_bytes;
  using Merge = DecodeMerge<T, head, warps, ring_bytes>;
  static constexpr int record_base = Merge::end, barrier_base = record_base + warps * Record::bytes;

 public:
  static constexpr int threads = 32 * (warps + 1), blocks_per_multiprocessor = config.blocks_per_multiprocessor;
  static constexpr int shared_bytes = barrier_base + 8 * warps * stages;

  static AW_DEVICE void run(const DecodeArguments& arguments) {
    const int warp = uniform(tile::warp_index());
    if (simt::thread_index() == 0) {
      for (int stage = 0; stage < warps * stages; ++stage) landed(0, stage).init(1);
      Merge::init();
      sm90::publish_barriers();
    }
    simt::barrier();
    if (arguments.sharers.parts > 1) sm90::cluster_barrier();
    sm90::let_next_kernel_start();
    if (warp == warps) return prefetch(arguments);

    sm90::wait_for_earlier_kernels();
    const Unit unit = unit_of<tile::GlobalMemory>(arguments);
    if (uniform(unit.rows) == 0) {
      const Sharers& sharers = arguments.sharers;
      if (sharers.rank() == 0 && sharers.cluster() == 0)
        mark_bad_lengths<tile::GlobalMemory>(arguments.common, sharers.unit(), simt::thread_index(), 32 * warps);
      return;
    }
    u32 phases = 0;
    DecodeKernel(arguments, arguments.sharers, unit, warp, phases).compute();
    if (uniform(unit.first_row) > 0) compute_earlier_tiles(arguments, warp, phases);
  }

 private:
  /// Each by one block alone, since the cluster's and the workspace's merges serve only once.
  static AW_DEVICE void compute_earlier_tiles(const DecodeArguments& arguments, int warp, u32 phases) {
    const Problem& p = arguments.common.problem;
    const Schedule& schedule = arguments.common.schedule;
    const int blocks = arguments.sharers.parts * arguments.sharers.clusters;
    const int index = arguments.sharers.unit();
    const Sequence sequence = p.sequence<tile::GlobalMemory>(index / p.kv_heads);
    AW_ROLLED
    for (int tile = 1 + simt::block_index() % blocks; tile < uniform(schedule.tiles_of(p, sequence)); tile += blocks) {
      // The rings are where the last tile was merged.
      sm90::publish_shared_writes();
      sm90::wait_at(/*barrier=*/1, 32 * warps);
      const Unit unit = schedule.unit_of(p, sequence, tile, index % p.kv_heads, 0);
      DecodeKernel(arguments, arguments.alone, unit, warp, phases).compute();
    }
  }

  /// What the earlier kernels may still be writing. Any index is safe, and a wrong one only wastes a prefetch.
  struct EarlyMemory {
    template <class Value>
    static AW_DEVICE Value load(const void* address) {
      return sm90::peek(address);
    }
  };

  static AW_DEVICE sm90::Barrier landed(int warp, int stage) {
    return {ptx::shared_address(barrier_base + 8 * (warp * stages + stage))};
  }

  template <class Memory>
  static AW_DEVICE Unit unit_of(const DecodeArguments& arguments) {
    const Problem& p = arguments.common.problem;
    const int index = arguments.sharers.unit();
    return arguments.common.schedule.unit_of(p, p.sequence<Memory>(index / p.kv_heads), 0, index % p.kv_heads, 0);
  }

  /// A block's groups go to its warps in turn.
  static AW_DEVICE int group_of(const Sharers& sharers, int turn) {
    return (turn * sharers.clusters + sharers.cluster()) * sharers.parts + sharers.rank();
  }

  /// While the earlier kernels end, each lane brings one of the block's first groups into the L2.
  static AW_DEVICE void prefetch(const DecodeArguments& arguments) {
    const Problem& p = arguments.common.problem;
    for (const VectorMaps* maps : {&arguments.keys, &arguments.values}) {
      if (p.pages > 0) sm90::prefetch_map(maps->cached);
      if (p.has_new_keys) sm90::prefetch_map(maps->fresh);
    }
    if (!arguments.prefetches) return;
    const Unit unit = unit_of<EarlyMemory>(arguments);
    if (tile::lane_index() / 2 < unit.live_rows)
      sm90::prefetch_line(unit.query(p, tile::lane_index() / 2) + tile::lane_index() % 2 * head);
    const int index = group_of(arguments.sharers, tile::lane_index());
    if (tile::lane_index() >= warps * stages || index >= unit.end_block) return;
    const KeyBlock block = unit.block(index, group_keys);
    const Group group(p, unit, block, block.first, page_of<EarlyMemory>(p, unit, block, block.begin));
    AW_UNROLL
    for (int box = 0; box < 4; ++box) group.prefetch(box < 2 ? arguments.keys : arguments.values, box >= 2, box % 2);
  }

  AW_DEVICE DecodeKernel(const DecodeArguments& arguments, const Sharers& sharers, const Unit& unit, int warp,
                         u32& phases)
      : arguments_(arguments),
        p_(arguments.common.problem),
        sharers_(sharers),
        unit_(unit),
        phases_(phases),
        warp_(warp),
        first_group_(group_of(sharers, warp)),
        groups_apart_(warps * sharers.clusters * sharers.parts),
        softmax_(0) {}

  AW_DEVICE void compute() {
    const Merge merge(arguments_.common, unit_, sharers_, warp_);
    const int next_page = begin();
    merge.prepare();
    attend(next_page);
    softmax_.total_lanes(p_.scoring.rate);
    if (lacks_page_) softmax_.poison();
    softmax_.settle(output_);
    merge.merge(softmax_, output_);
  }

  AW_DEVICE Record record() const { return {record_base + warp_ * Record::bytes}; }
  AW_DEVICE int group(int taken) const { return first_group_ + taken * groups_apart_; }
  AW_DEVICE int keys_at(int stage) const { return warp_ * ring_bytes + stage * stage_bytes; }

  AW_DEVICE int page(int taken) const {
    const KeyBlock block = unit_.block(lesser(group(taken), unit_.end_block - 1), group_keys);
    return page_of<tile::GlobalMemory>(p_, unit_, block, block.begin);
  }

  AW_DEVICE void fetch(int taken, int stage, int page) {
    if (group(taken) >= unit_.end_block) return;
    const KeyBlock block = unit_.block(group(taken), group_keys);
    lacks_page_ |= lacks_page<tile::GlobalMemory>(p_, unit_, block, block.begin, page);
    if (!sm90::elect_one()) return;
    const Group copy(p_, unit_, block, block.first, page);
    const auto policy = sm90::CachePolicy::of(/*used_once=*/true);
    landed(warp_, stage).arrive_expecting(stage_bytes);
    AW_UNROLL
    for (int box = 0; box < 4; ++box) {
      const bool values = box >= 2;
      copy.start(values ? arguments_.values : arguments_.keys, values, box % 2, keys_at(stage) + box / 2 * Group::bytes,
                 Group::box_bytes, landed(warp_, stage), policy);
    }
  }

  /// Starts the queries and a ring of keys on their way. Returns the page of the group after those.
  AW_DEVICE int begin() {
    const int lane = tile::lane_index();
    const int first_pages = page(lesser(lane, +stages));
    const char* rows[2] = {unit_.query(p_, lane / 4), unit_.query(p_, lane / 4 + 8)};
    AW_UNROLL
    for (int i = 0; i < head / 4; ++i)
      queries_[i / 4][i % 4] = simt::load_global<u32>(rows[i % 2] + 16 * (i / 2) + lane % 4 * 4);
    if (lane == 0) record().store(unit_);
    AW_ROLLED
    for (int stage = 0; stage < stages; ++stage) {
      fetch(stage, stage, tile::Warp::of_lane(first_pages, stage));
      __syncwarp();
    }
    return tile::Warp::of_lane(first_pages, stages);
  }

  AW_DEVICE void attend(int next_page) {
    const int end = uniform(unit_.end_block);
    AW_ROLLED
    for (int taken = 0; group(taken) < end; ++taken) {
      const int stage = taken % stages;
      const KeyBlock block = unit_.block(group(taken), group_keys);
      const int later_page = page(taken + stages + 1);
      landed(warp_, stage).wait(phases_ >> stage & 1);
      phases_ ^= 1U << stage;
      if (p_.values_run_along_tokens && uniform(block.cached ? 1 : 0) != 0) {
        absorb</*split=*/true>(group(taken), block, keys_at(stage));
      } else {
        absorb</*split=*/false>(group(taken), block, keys_at(stage));
      }
      __syncwarp();
      fetch(taken + stages, stage, next_page);
      __syncwarp();
      next_page = later_page;
    }
  }

  template <bool split>
  AW_DEVICE void absorb(int index, const KeyBlock& block, int keys) {
    const int lane = tile::lane_index();
    // In two chains, since each product waits for the last.
    tile::Sums<tile::Atom, 1, 2> halves[2];
    AW_UNROLL
    for (int step = 0; step < head / 16; ++step) {
      const Chunk k = ptx::ldmatrix_x4<false>(
          keys + Group::template key_offset<split>(lane % 8 + lane / 16 * 8, 2 * step + lane / 8 % 2));
      ptx::mma_m16n8k16<T>(halves[step % 2].atom[0][0], queries_[step], {k.word[0], k.word[1]});
      ptx::mma_m16n8k16<T>(halves[step % 2].atom[0][1], queries_[step], {k.word[2], k.word[3]});
    }
    auto& scores = halves[0];
    AW_UNROLL
    for (int i = 0; i < 8; ++i) flat(scores)[i] += flat(halves[1])[i];
    softmax_.score(p_, record(), index, group_keys, uniform(unit_.needs_mask(block, group_keys) ? 1 : 0) != 0, 0,
                   scores);
    softmax_.absorb(scores, output_, p_.scoring.rate);
    u32 weights[4];
    AW_UNROLL
    for (int i = 0; i < 4; ++i) weights[i] = narrow_pair<T>(flat(scores)[2 * i], flat(scores)[2 * i + 1]);

    // Dead values may hold NaN, and 0 · NaN is NaN.
    const auto live_pair = [&](int key) {
      return (block.is_live(key) ? 0xffffU : 0) | (block.is_live(key + 1) ? 0xffff0000U : 0);
    };
    const u32 live[2] = {live_pair(lane % 4 * 2), live_pair(lane % 4 * 2 + 8)};
    AW_UNROLL
    for (int step = 0; step < head / 16; ++step) {
      const int offset =
          split ? Group::element_offset(16 * step + lane % 8 + lane / 16 * 8, lane / 8 % 2, arguments_.permuted_values)
                : Group::template key_offset<false>(lane % 16, 2 * step + lane / 16);
      const Chunk v = ptx::ldmatrix_x4<!split>(keys + Group::bytes + offset);
      ptx::mma_m16n8k16<T>(output_.atom[0][2 * step], weights, {v.word[0] & live[0], v.word[1] & live[1]});
      ptx::mma_m16n8k16<T>(output_.atom[0][2 * step + 1], weights, {v.word[2] & live[0], v.word[3] & live[1]});
    }
  }

  const DecodeArguments& arguments_;
  const Problem& p_;
  const Sharers& sharers_;
  const Unit& unit_;
  u32& phases_;  // A bit for each of the warp's stages.
  int warp_, first_group_, groups_apart_;
  bool lacks_page_ = false;
  Rows softmax_;
  Output output_;
  u32 queries_[head / 16][4] = {};
};

}  // namespace anywarp::attention
