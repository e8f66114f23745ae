#pragma once

// How TMA brings a block of keys or values into shared memory, a *group* of 16 keys at a time, since those
// lie in one page; and how wgmma then finds them.

#include "backends/cuda/sm90/early_memory.hpp"
#include "backends/cuda/sm90/ring.hpp"
#include "backends/tile/global.hpp"
#include "backends/tile/warp.hpp"
#include "kernels/attention/unit.hpp"

namespace anywarp::attention {

/// Keys, or values. The axes of both are the vector, the slot, the head and the page, except in the split layout.
struct VectorMaps {
  sm90::TensorMap cached, fresh;
};

using sm90::EarlyMemory;

AW_DEVICE void prefetch_lengths(const Problem& p, int sequence) {
  const int own = lesser(sequence, p.sequences - 1);
  sm90::prefetch_line(address_of(p.seq_len, own));
  sm90::prefetch_line(address_of(p.q_start, own));
  sm90::prefetch_line(address_of(p.ctx_len, own));
}

template <int head, int key_count>
struct HopperTile {
  static constexpr int keys = key_count, groups = keys / group_keys, bytes = 2 * keys * head,
                       group_bytes = bytes / groups;
  /// Vectors lie in stacks that hold 64 elements of each. The split layout keeps its own order: for the keys, eight at
  /// a time with their chunks one after another; for the values, a group at a time with a row for each element.
  static constexpr int stacks = head / 64, stack_bytes = keys * sm90::box_row_bytes;

  /// Outside the split layout.
  static AW_DEVICE int offset(u32 key, u32 chunk) { return chunk / 8 * stack_bytes + sm90::box_offset(key, chunk % 8); }

  /// Of the 16 elements from `d` on.
  static AW_DEVICE sm90::SharedOperand key_operand(int tile, bool split, int d) {
    const auto first =
        split ? sm90::SharedOperand::unswizzled_at(tile, group_bytes / 2) : sm90::SharedOperand::at(tile);
    return first.advanced(split ? 16 * d : d / 64 * stack_bytes + d % 64 * 2);
  }

  /// TMA is slow on rows of 32 bytes, so a page of 16 values that is contiguous is copied as rows of 128.
  /// Their wider swizzle puts element d in the place of d ^ (d / 8 % 4), and so the sums of those are *permuted*.
  template <class Output>
  static AW_DEVICE void unpermute(Output& output) {
    AW_UNROLL
    for (int j = 0; j < head / 8; ++j) {
      float(&sums)[4] = output.atom[0][j];
      const float old[4] = {sums[0], sums[1], sums[2], sums[3]};
      AW_UNROLL
      for (int v = 0; v < (j % 4 != 0 ? 4 : 0); ++v) {
        // Without the additions, ptxas would tie the sums' registers to the shuffles' and serialise the products.
        const float moved = old[v ^ (j & 1)] + 0.0F;
        sums[v] = (j & 2) != 0 ? bit_cast<float>(simt::shuffle_xor(bit_cast<u32>(moved), 1)) + 0.0F : moved;
      }
    }
  }

  template <bool split>
  static AW_DEVICE sm90::SharedOperand value_operand(int tile, int group) {
    return split ? sm90::SharedOperand::narrow_at(tile).advanced(group * group_bytes)
                 : sm90::SharedOperand::transposed_at(tile, stack_bytes)
                       .advanced(group * group_keys * sm90::box_row_bytes);
  }
};

/// The boxes of a group's keys, or of its values.
template <int head>
class GroupCopy {
 public:
  static constexpr int bytes = 2 * group_keys * head, box_bytes = group_keys * sm90::box_row_bytes;
  static constexpr int most_boxes = greater(head / 64, 2);

  /// Of the group from `position` on.
  AW_DEVICE GroupCopy(const Problem& p, const Unit& unit, const KeyBlock& block, int position, int page)
      : at_(slot_of(p, unit, block, position, page)),
        head_(unit.head),
        cached_(block.cached),
        split_(block.cached && p.values_run_along_tokens) {}

  /// Box `index`, if there is one. In the split layout the boxes follow one another; else they are `stack_bytes` apart.
  AW_DEVICE void start(const VectorMaps& maps, bool values, int index, int offset, int stack_bytes,
                       sm90::Barrier landed, sm90::CachePolicy policy) const {
    if (index >= boxes(values)) return;
    sm90::load_box(offset + index * (split_ ? bytes / 2 : stack_bytes), box(maps, values, index), at_.page, landed,
                   policy);
  }

  AW_DEVICE void prefetch(const VectorMaps& maps, bool values, int index) const {
    if (index < boxes(values)) sm90::prefetch_box(box(maps, values, index), at_.page);
  }

  // Where a chunk lies in a group whose boxes follow one another.

  /// Of a key, or of a value outside the split layout.
  template <bool split>
  static AW_DEVICE int key_offset(int key, int chunk) {
    return split ? key / 8 * (bytes / 2) + chunk * sm90::box_row_bytes + key % 8 * 16
                 : chunk / 8 * box_bytes + sm90::box_offset(key, chunk % 8);
  }
  /// Of element d of eight values, in the split layout.
  static AW_DEVICE int element_offset(int d, int chunk, bool permuted) {
    return (32 * d + 16 * chunk) ^ (d / 4 & (permuted ? 7 : 1)) * 16;
  }

 private:
  AW_DEVICE int boxes(bool values) const { return split_ ? (values ? 1 : 2) : head / 64; }
  AW_DEVICE sm90::Box box(const VectorMaps& maps, bool values, int index) const {
    const int column = !split_ ? 64 * index : values ? +at_.slot : 8 * at_.slot + 64 * index;
    return {cached_ ? maps.cached : maps.fresh, split_ ? 0 : +at_.slot, column, head_};
  }

  Slot at_;
  int head_;
  bool cached_, split_;
};

/// One warp's copies of a block. Each group has a run of lanes, and each of its boxes one of those.
template <class Tile>
class BlockCopy {
  using Group = GroupCopy<64 * Tile::stacks>;
  static constexpr int group_lanes = Group::most_boxes <= 4 ? Group::most_boxes : 16;
  static_assert(Tile::groups * group_lanes <= 32);

 public:
  static AW_DEVICE LoadedIndex page(const Problem& p, const Unit& unit, const KeyBlock& block) {
    return page_of<tile::GlobalMemory>(p, unit, block, block.nearest_live(first_key()));
  }

  AW_DEVICE BlockCopy(const Problem& p, const KeyBlock& block)
      : block_(block),
        live_{block.begin - block.first, block.end - block.first},
        split_(block.cached && p.values_run_along_tokens) {}

  AW_DEVICE int bytes() const { return (end_group() - first_group()) * Tile::group_bytes; }
  AW_DEVICE bool is_whole() const { return live_.begin == 0 && live_.end == Tile::keys; }
  AW_DEVICE bool has_partial_group() const { return (live_.begin | live_.end) % group_keys != 0; }

  AW_DEVICE void start(const Problem& p, const Unit& unit, const VectorMaps& maps, bool values, int page, int tile,
                       sm90::Barrier landed, sm90::CachePolicy policy) const {
    const int group = tile::lane_index() / group_lanes;
    if (group < first_group() || group >= end_group()) return;
    Group(p, unit, block_, block_.first + first_key(), page)
        .start(maps, values, tile::lane_index() % group_lanes,
               tile + group * (split_ ? Tile::group_bytes : Group::box_bytes), Tile::stack_bytes, landed, policy);
  }

  // Dead values become zeros: they may hold NaN, and 0 · NaN is NaN.
  AW_DEVICE void zero_dead_groups(int tile) const {
    AW_ROLLED
    for (int group = 0; group < Tile::groups; ++group) {
      if (group >= first_group() && group < end_group()) continue;
      for_each_chunk(tile, group, [](int offset, int /*index*/) { simt::store_shared(offset, Chunk{}); });
    }
  }

  /// Once they have landed.
  AW_DEVICE void zero_within_groups(int tile) const {
    AW_ROLLED
    for (int group = first_group(); group < end_group(); ++group) {
      const KeyRange live{live_.begin - group * group_keys, live_.end - group * group_keys};
      if (live.begin <= 0 && live.end >= group_keys) continue;
      // The swizzle swaps the two chunks of every other four rows.
      const int first = 8 * ((tile::lane_index() ^ tile::lane_index() >> 3) & 1);
      const Chunk mask = KeyRange{live.begin - first, live.end - first}.of({{~0U, ~0U, ~0U, ~0U}});
      for_each_chunk(tile, group, [&](int offset, int index) {
        auto chunk = simt::load_shared<Chunk>(offset);
        AW_UNROLL
        for (int w = 0; w < 4; ++w) chunk.word[w] &= split_ ? mask.word[w] : live.holds(index % 128 / 8) ? ~0U : 0U;
        simt::store_shared(offset, chunk);
      });
    }
  }

 private:
  static AW_DEVICE int first_key() { return tile::lane_index() / group_lanes % Tile::groups * group_keys; }
  AW_DEVICE int first_group() const { return live_.begin / group_keys; }
  AW_DEVICE int end_group() const { return ceil_div(live_.end, group_keys); }

  template <class Function>
  AW_DEVICE void for_each_chunk(int tile, int group, Function function) const {
    constexpr int box_bytes = group_keys * sm90::box_row_bytes;
    AW_UNROLL
    for (int first = 0; first < Tile::group_bytes / 16; first += 32) {
      const int box = split_ ? group * Tile::group_bytes + first / 128 * box_bytes
                             : group * box_bytes + first / 128 * Tile::stack_bytes;
      function(tile + box + 16 * (first % 128 + tile::lane_index()), first + tile::lane_index());
    }
  }

  KeyBlock block_;
  KeyRange live_;
  bool split_;
};

}  // namespace anywarp::attention
