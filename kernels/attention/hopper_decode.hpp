#pragma once

// Decoding, for tiles of 16 rows. Each warp takes every so many groups of 16 keys through a ring of its own, so none
// waits for another until their partial results are merged. A block takes its units as in any tier: see units.hpp.
//
// The *clustered* form needs no second launch, for a single sequence or for short ones. Some clusters share each
// sequence's last tile, and one more warp only prefetches. Idle blocks for tiles that decodes seldom have would cost a
// small batch a seventh of its time, so the same blocks then take any earlier ones.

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

/// The MMAs take halves of type T. Over an fp8 cache that is f16, whatever the call's own type.
/// A `plain` kernel has no softcap or ALiBi.
template <class T, int preset, bool clustered, bool plain = false>
class DecodeKernel {
  static constexpr DecodeTile config = presets::decode_native[preset];
  static constexpr int head = config.head, warps = config.warps, stages = config.stages;
  static constexpr bool fp8 = config.fp8;
  using Group = GroupCopy<head>;
  using Fp8Group = tile::SharedTile<group_keys, head>;
  using Rows = Softmax<T, 1>;
  using Record = tile::SharedRecord<Unit>;
  using Rest = tile::SharedRecord<WarpUnits>;
  using Scores = tile::Sums<tile::Atom, 1, 2>;
  using Output = tile::Sums<tile::Atom, 1, head / 8>;

  static constexpr int group_bytes = fp8 ? Fp8Group::bytes : Group::bytes;
  static constexpr int stage_bytes = 2 * group_bytes, ring_bytes = stages * stage_bytes;
  using Merge = DecodeMerge<head, fp8, clustered, warps, ring_bytes>;
  static constexpr int record_base = Merge::end, rest_base = record_base + warps * Record::bytes;
  static constexpr int barrier_base = rest_base + warps * Rest::bytes;

 public:
  static constexpr int threads = 32 * (warps + (clustered ? 1 : 0));
  static constexpr int blocks_per_multiprocessor =
      clustered ? +DecodeTile::clustered_blocks : +config.blocks_per_multiprocessor;
  static constexpr int shared_bytes = barrier_base + 8 * warps * stages;

  static AW_DEVICE void run(const DecodeArguments& arguments) {
    const int warp = uniform(tile::warp_index());
    if (!fp8 && simt::thread_index() == 0) {
      for (int stage = 0; stage < warps * stages; ++stage) landed(0, stage).init(1);
      if (clustered) Merge::init();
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
    sm90::wait_for_earlier_kernels();
    // Only now, so that the merge may read the lengths before it waits.
    sm90::let_next_kernel_start();
    const Rest rest{rest_base + warp * Rest::bytes};
    WarpUnits units(a, simt::block_index());
    u32 phases = 0;
    AW_ROLLED
    for (bool is_first = true;; is_first = false) {
      const Unit unit = units.next(a);
      if (uniform(unit.rows) == 0) return;
      if (tile::lane_index() == 0) rest.store(units);
      if (!is_first) free_rings();
      DecodeKernel(arguments, arguments.alone, unit, warp, phases).compute();
      units = rest.load();
    }
  }

  static AW_DEVICE void run_in_clusters(const DecodeArguments& arguments, int warp) {
    const Problem& p = arguments.common.problem;
    const Schedule& schedule = arguments.common.schedule;
    const Sharers& sharers = arguments.sharers;
    if (sharers.parts > 1) sm90::cluster_barrier();
    sm90::let_next_kernel_start();
    if (warp == warps) return prefetch(arguments);

    sm90::wait_for_earlier_kernels();
    const Unit last = unit_of<tile::GlobalMemory>(arguments);
    if (uniform(last.rows) == 0) {
      if (last.sequence.is_bad() && sharers.rank() == 0 && sharers.cluster() == 0)
        mark_bad_lengths<tile::GlobalMemory>(p, last.sequence, last.head, simt::thread_index(), 32 * warps);
      return;
    }
    u32 phases = 0;
    const Record record{record_base + warp * Record::bytes};
    if (sharers.cluster() < uniform(busy_clusters(sharers, last))) {
      DecodeKernel(arguments, sharers, last, warp, phases).compute();
    } else {
      if (tile::lane_index() == 0) record.store(last);
      __syncwarp();
    }
    // Each earlier tile by one block alone, since the cluster's and the workspace's merges serve only once.
    const int blocks = sharers.parts * sharers.clusters;
    AW_ROLLED
    for (int tile = 1 + simt::block_index() % blocks;; tile += blocks) {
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
    return arguments.common.schedule.unit_of(p, p.sequence<Memory>(index / p.kv_heads), 0, index % p.kv_heads);
  }

  static AW_DEVICE int busy_clusters(const Sharers& sharers, const Unit& unit) {
    return sharers.busy_clusters(ceil_div(unit.end_block, +warps));
  }

  /// A block's groups go to its warps in turn.
  static AW_DEVICE int group_of(const Sharers& sharers, const Unit& unit, int turn) {
    return (turn * busy_clusters(sharers, unit) + sharers.cluster()) * sharers.parts + sharers.rank();
  }

  /// While the earlier kernels end, each lane brings one of the block's first groups into the L2.
  static AW_DEVICE void prefetch(const DecodeArguments& arguments) {
    const Problem& p = arguments.common.problem;
    prefetch_maps(arguments);
    if (!arguments.prefetches) return;
    const Unit unit = unit_of<EarlyMemory>(arguments);
    if (arguments.sharers.cluster() >= busy_clusters(arguments.sharers, unit)) return;
    if (tile::lane_index() / 2 < unit.live_rows)
      sm90::prefetch_line(unit.query(p, tile::lane_index() / 2) + tile::lane_index() % 2 * head);
    const int index = group_of(arguments.sharers, unit, tile::lane_index());
    if (tile::lane_index() >= warps * stages || index >= unit.end_block) return;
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
        groups_apart_(clustered ? warps * busy_clusters(sharers, unit) * sharers.parts : +warps),
        softmax_(0) {}

  AW_DEVICE void compute() {
    const LoadedIndex next_page = begin();
    if (clustered) Merge(arguments_.common, unit_, sharers_, warp_).prepare();
    attend(next_page);
    // Read again, so that what only the merge needs of it takes no registers until now.
    const Unit unit = record().load();
    softmax_.total_lanes(p_.scoring.rate);
    if (simt::any_lane(lacks_page_)) softmax_.poison();
    softmax_.settle(output_, Rows::unlift * (fp8 ? p_.v_scale.template at<tile::GlobalMemory>(unit.head) : 1));
    Merge(arguments_.common, unit, sharers_, warp_).merge(softmax_, output_);
  }

  AW_DEVICE bool has_small_pages() const { return !clustered && arguments_.small_pages; }
  AW_DEVICE bool gathers() const { return fp8 || has_small_pages(); }
  AW_DEVICE Record record() const { return {record_base + warp_ * Record::bytes}; }
  AW_DEVICE int group(int taken) const { return first_group_ + taken * groups_apart_; }
  AW_DEVICE int keys_at(int stage) const { return warp_ * ring_bytes + stage * stage_bytes; }

  AW_DEVICE KeyBlock block_of(int index) const {
    if (!fp8) return unit_.block(index, group_keys);
    const int first = (unit_.begin & ~15) + index * group_keys;  // There are no new keys.
    return {first, greater(first, +unit_.begin), lesser(first + group_keys, +unit_.end), true};
  }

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

  /// The first 16 lanes find the keys, and the others their values. The nearest live key stands in for a dead one.
  AW_DEVICE void gather(const KeyBlock& block, int keys, int page) const {
    constexpr int chunks = group_bytes / group_keys / 16;
    const KeyAddresses own = addresses_of(p_, unit_, block, block.nearest_live(tile::lane_index() % group_keys), page);
    sm90::gather_rows<chunks, lesser(chunks, 8)>(
        32, tile::lane_index() < group_keys ? +own.key : +own.value, [&](u32 row, u32 chunk) {
          const int key = row % group_keys;
          return keys + row / group_keys * group_bytes +
                 (fp8 ? Fp8Group{0}.offset(key, chunk) : Group::template key_offset<false>(key, chunk));
        });
  }

  /// Starts the queries and a ring of keys on their way. Returns the page of the group after those.
  AW_DEVICE LoadedIndex begin() {
    const int lane = tile::lane_index();
    LoadedIndex pages = page(has_small_pages() ? 0 : lesser(lane, +stages));
    const char* rows[2] = {unit_.query(p_, lane / 4), unit_.query(p_, lane / 4 + 8)};
    // A lane has four successive elements of each 16 of an fp8 key.
    AW_UNROLL
    for (int i = 0; i < head / 4; ++i) {
      const int byte = fp8 ? 32 * (i / 4) + lane % 4 * 8 + i / 2 % 2 * 4 : 16 * (i / 2) + lane % 4 * 4;
      queries_[i / 4][i % 4] = simt::load_global<u32>(rows[i % 2] + byte);
    }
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
    if constexpr (fp8) scale_queries();
    return {page_at(stages), 0};
  }

  AW_DEVICE void scale_queries() {
    AW_UNROLL
    for (int held = 0; held < 2; ++held) {
      factors_[held] = p_.k_scale.template at<tile::GlobalMemory>(unit_.head);
      if (p_.half == DType::f16) continue;
      RowScale scale;
      AW_UNROLL
      for (int i = held; i < head / 4; i += 2) scale.include(queries_[i / 4][i % 4]);
      scale.agree<tile::Atom::row_lanes>();
      AW_UNROLL
      for (int i = held; i < head / 4; i += 2) queries_[i / 4][i % 4] = scale.as_f16(queries_[i / 4][i % 4]);
      factors_[held] *= scale.factor();
    }
  }

  AW_DEVICE void attend(LoadedIndex next_page) {
    const int end = uniform(unit_.end_block);
    AW_ROLLED
    for (int taken = 0; group(taken) < end; ++taken) {
      const int stage = taken % stages;
      const KeyBlock block = block_of(group(taken));
      const int own_page = next_page.value();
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
    Scores scores = multiply_keys<split>(keys);
    if (fp8) Rows::unscale(scores, [&](int held) { return factors_[held]; });
    score<plain>(softmax_, p_, record(), index, group_keys, uniform(unit_.needs_mask(block, group_keys) ? 1 : 0) != 0,
                 0, scores);
    softmax_.absorb(scores, output_, p_.scoring.rate);
    u32 weights[4];
    AW_UNROLL
    for (int i = 0; i < 4; ++i) weights[i] = narrow_pair<T>(flat(scores)[2 * i], flat(scores)[2 * i + 1]);
    if constexpr (fp8) {
      add_fp8_values(weights, keys + group_bytes);
    } else {
      add_values<split>(weights, block, keys + group_bytes);
    }
  }

  template <bool split>
  AW_DEVICE Scores multiply_keys(int keys) const {
    const int lane = tile::lane_index();
    // In two chains, since each MMA waits for the last.
    Scores halves[2];
    AW_UNROLL
    for (int step = 0; step < head / 16; step += fp8 ? 2 : 1) {
      if constexpr (fp8) {
        const Chunk k = ptx::ldmatrix_x4<false>(Fp8Group{keys}.offset(0, step, lane % 16, lane / 16));
        AW_UNROLL
        for (int w = 0; w < 4; ++w) {
          ptx::mma_m16n8k16<T>(halves[w / 2].atom[0][w % 2], queries_[step + w / 2],
                               {ptx::cvt_fp8_pair(k.word[w]), ptx::cvt_high_fp8_pair(k.word[w])});
        }
      } else {
        const Chunk k = ptx::ldmatrix_x4<false>(
            keys + Group::template key_offset<split>(lane % 8 + lane / 16 * 8, 2 * step + lane / 8 % 2));
        ptx::mma_m16n8k16<T>(halves[step % 2].atom[0][0], queries_[step], {k.word[0], k.word[1]});
        ptx::mma_m16n8k16<T>(halves[step % 2].atom[0][1], queries_[step], {k.word[2], k.word[3]});
      }
    }
    AW_UNROLL
    for (int i = 0; i < 8; ++i) flat(halves[0])[i] += flat(halves[1])[i];
    return halves[0];
  }

  template <bool split>
  AW_DEVICE void add_values(const u32 (&weights)[4], const KeyBlock& block, int values) {
    const int lane = tile::lane_index();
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
      const Chunk v = ptx::ldmatrix_x4<!split>(values + offset);
      ptx::mma_m16n8k16<T>(output_.atom[0][2 * step], weights, {v.word[0] & live[0], v.word[1] & live[1]});
      ptx::mma_m16n8k16<T>(output_.atom[0][2 * step + 1], weights, {v.word[2] & live[0], v.word[3] & live[1]});
    }
  }

  /// A transposing load gives a lane two neighbouring columns of two keys, so even and odd columns get an atom each.
  AW_DEVICE void add_fp8_values(const u32 (&weights)[4], int values) {
    const int lane = tile::lane_index();
    AW_UNROLL
    for (int step = 0; step < head / 16; step += 2) {
      Chunk v = ptx::ldmatrix_x4<true>(Fp8Group{values}.offset(0, step, lane % 16, lane / 16));
      AW_UNROLL
      for (int w = 0; w < 4; ++w) v.word[w] = ptx::prmt(v.word[w], 0, 0x3120);
      AW_UNROLL
      for (int w = 0; w < 4; w += 2) {
        ptx::mma_m16n8k16<T>(output_.atom[0][2 * step + w], weights,
                             {ptx::cvt_fp8_pair(v.word[w]), ptx::cvt_fp8_pair(v.word[w + 1])});
        ptx::mma_m16n8k16<T>(output_.atom[0][2 * step + w + 1], weights,
                             {ptx::cvt_high_fp8_pair(v.word[w]), ptx::cvt_high_fp8_pair(v.word[w + 1])});
      }
    }
  }

  const DecodeArguments& arguments_;
  const Problem& p_;
  const Sharers& sharers_;
  const Unit& unit_;
  u32& phases_;  // A bit for each of the warp's stages.
  int warp_, first_group_, groups_apart_;
  bool lacks_page_ = false;
  float factors_[2] = {};  // What makes each row's products with an fp8 cache right.
  Rows softmax_;
  Output output_;
  u32 queries_[head / 16][4] = {};
};

}  // namespace anywarp::attention
