#pragma once

// Blocks of keys or values that the wgmma kernel's consumers cannot take as they land: fp8, and what is gathered from
// small pages. A loader starts each block, and a filler hands it on.

#include "kernels/attention/hopper_layout.hpp"

namespace anywarp::attention {

/// Where a block of fp8 lands: each 128 elements of a key in the last row that their halves will have.
template <class Tile>
struct Fp8Staging {
  static constexpr int keys = Tile::keys, groups = Tile::groups, stacks = ceil_div(Tile::stacks, 2);
  static constexpr int stack_bytes = 2 * Tile::stack_bytes, group_bytes = stacks * group_keys * sm90::box_row_bytes;
  static constexpr int first = Tile::stacks > 1 ? Tile::stack_bytes : 0;

  static AW_DEVICE int offset(u32 key, u32 chunk) {
    return first + chunk / 8 * stack_bytes + sm90::box_offset(key, chunk % 8);
  }
};

/// A warp converts a block's keys to f16, in place. Those that are not `live` become zeros.
template <class Tile>
AW_DEVICE void convert_keys(int tile, KeyRange live) {
  // A lane has four chunks of a batch of keys, and loads the next batch before it converts one.
  constexpr int batch = 32 / Tile::stacks;
  const int lane = tile::lane_index();
  // Four lanes have a key. Those that share a pass of the banks have keys k and k ^ 5, so nothing conflicts.
  const int own_key = (lane / 8) ^ (lane / 4 % 2 * 5);
  const auto row = [&](int key, int i) { return tile + (key + i / Tile::stacks * 8) * sm90::box_row_bytes; };
  const auto load = [&](int key, Chunk(&bytes)[4]) {
    AW_UNROLL
    for (int i = 0; i < 4; ++i) {
      bytes[i] = live.holds(key + i / Tile::stacks * 8 + own_key)
                     ? simt::load_shared<Chunk>(row(key, i) +
                                                Fp8Staging<Tile>::offset(own_key, i % Tile::stacks * 4 + lane % 4))
                     : Chunk{};
    }
  };
  const auto store = [&](int key, const Chunk(&bytes)[4]) {
    __syncwarp();
    AW_UNROLL
    for (int i = 0; i < 8; ++i) {
      const u32 low = bytes[i / 2].word[i % 2 * 2];
      const u32 high = bytes[i / 2].word[i % 2 * 2 + 1];
      simt::store_shared(row(key, i / 2) + Tile::offset(own_key, i / 2 % Tile::stacks * 8 + lane % 4 * 2 + i % 2),
                         Chunk{{ptx::cvt_fp8_pair(low), ptx::cvt_high_fp8_pair(low), ptx::cvt_fp8_pair(high),
                                ptx::cvt_high_fp8_pair(high)}});
    }
  };
  static_assert(Tile::keys % (2 * batch) == 0);
  Chunk even[4];
  Chunk odd[4];
  load(0, even);
  AW_ROLLED
  for (int key = 0; key < Tile::keys; key += 2 * batch) {
    load(key + batch, odd);
    store(key, even);
    load(key + 2 * batch, even);
    store(key + batch, odd);
  }
}

/// By a whole warp.
template <class Layout>
class StagedLoader {
  using Tile = typename Layout::Tile;
  using Staging = std::conditional_t<Layout::fp8, Fp8Staging<Tile>, Tile>;
  static constexpr int keys = Layout::keys, rounds = ceil_div(keys, 32), chunks = Layout::head / (Layout::fp8 ? 16 : 8);

 public:
  static AW_DEVICE void init(const HopperArguments& arguments) {
    for (int i = 0; i < 2 * Layout::stages; ++i) Layout::landed(i % 2 == 1, i / 2).init(arguments.gathers ? 33 : 1);
  }

  AW_DEVICE StagedLoader(const HopperArguments& arguments, bool values)
      : arguments_(arguments), p_(arguments.common.problem), ring_(Layout::ring_of(values)), values_(values) {}

  /// Block `index`, and the pages of the next. The block before a unit's first has only the latter.
  AW_DEVICE void load(const typename Layout::UnitRing& units, int index) {
    const Unit unit = units.record().load();
    const bool is_before = uniform(unit.first_block) > index;
    int places[rounds] = {};
    if (is_before) {
      lacks_page_ = false;
    } else {
      find_places(unit, block_of(unit, index), places);
    }
    // Loads return in order, so behind this block's copies these would keep the next block's from starting.
    ask_pages(unit, index + 1);
    if (is_before) return;

    ring_.wait_free();
    const Unit again = units.record().load();  // A producer has few registers.
    const KeyBlock block = block_of(again, index);
    const int tile = (values_ ? Layout::value_base : 0) + ring_.stage() * Tile::bytes;
    const sm90::Barrier landed = Layout::landed(values_, ring_.stage());
    const int masked = again.needs_mask(block, keys) ? 1 : 0;
    const int bytes =
        gathers() ? gather(again, block, places, tile, landed) : copy(again, block, places[0], tile, landed);
    lacks_page_ = simt::any_lane(lacks_page_);
    if (tile::lane_index() == 0) {
      if (!values_) simt::store_shared(Layout::note(ring_.stage()), masked);
      if (!values_) simt::store_shared(units.lacks_page(), lacks_page_ ? 1 : 0);
      landed.arrive_expecting(bytes);
    }
    ring_.advance();
  }

 private:
  AW_DEVICE bool gathers() const { return !Layout::fp8 || arguments_.gathers; }

  static AW_DEVICE KeyBlock block_of(const Unit& unit, int index) {
    KeyBlock block = unit.block(index, keys);
    block.cached |= Layout::fp8;  // So that the compiler knows.
    return block;
  }

  /// A lane finds one key of each 32. The nearest live key stands in for a dead one.
  static AW_DEVICE int position(const KeyBlock& block, int round) {
    return block.nearest_live(32 * round + tile::lane_index());
  }

  AW_DEVICE void ask_pages(const Unit& unit, int index) {
    if (index >= unit.end_block) return;
    const KeyBlock block = block_of(unit, index);
    if (!gathers()) {
      pages_[0] = BlockCopy<Staging>::page(p_, unit, block);
      return;
    }
    AW_UNROLL
    for (int round = 0; round < rounds; ++round)
      pages_[round] = page_of<tile::GlobalMemory>(p_, unit, block, position(block, round));
  }

  AW_DEVICE const VectorSteps& source(const KeyBlock& block) const {
    return arguments_.gathered[(block.cached ? 2 : 0) + (values_ ? 1 : 0)];
  }

  /// From the pages that were asked for: the steps to a lane's keys, or for TMA its page.
  AW_DEVICE void find_places(const Unit& unit, const KeyBlock& block, int (&places)[rounds]) {
    AW_UNROLL
    for (int round = 0; round < rounds; ++round) {
      places[round] = pages_[round].value();
      lacks_page_ |= lacks_page(p_, block, places[round]);
      if (!gathers()) return;
      const Slot own = slot_of(p_, unit, block, position(block, round), places[round]);
      places[round] = own.page * source(block).page_steps + own.slot * source(block).slot_steps;
    }
  }

  // Both return the bytes that the barrier must expect.

  AW_DEVICE int copy(const Unit& unit, const KeyBlock& block, int page, int tile, sm90::Barrier landed) const {
    const BlockCopy<Staging> own(p_, block);
    own.start(p_, unit, values_ ? arguments_.values : arguments_.keys, values_, page, tile + Fp8Staging<Tile>::first,
              landed, sm90::CachePolicy::of(unit.is_only_tile(p_)));
    return own.bytes();
  }

  AW_DEVICE int gather(const Unit& unit, const KeyBlock& block, const int (&steps)[rounds], int tile,
                       sm90::Barrier landed) const {
    const VectorSteps& from = source(block);
    const char* base = from.data + unit.head * from.head_pitch;
    AW_UNROLL
    for (int round = 0; round < rounds; ++round) {
      const sm80::SteppedRow own{base, from.unit, steps[round]};
      sm80::gather_rows<chunks, lesser(+chunks, 8)>(keys - 32 * round, own, [&](u32 key, u32 chunk) {
        // The swizzle repeats every 8 keys. Told so, the compiler keeps two offsets and makes the rest immediates.
        const int apart = Staging::offset(32 * round + key / 8 * 8, chunk / 8 * 8) - Staging::offset(0, 0);
        return simt::opaque(tile + Staging::offset(key % 8, chunk % 8)) + apart;
      });
    }
    landed.arrive_after_copies();
    return 0;
  }

  const HopperArguments& arguments_;
  const Problem& p_;
  typename Layout::TileRing ring_;
  bool values_;
  bool lacks_page_ = false;
  LoadedIndex pages_[rounds] = {};
};

/// By a whole warp.
template <class Layout>
class StagedFiller {
 public:
  AW_DEVICE explicit StagedFiller(bool values) : ring_(Layout::ring_of(values)), values_(values) {}

  /// Waits for the next block, calls `prepare(tile)`, and hands it to the consumers.
  template <class Prepare>
  AW_DEVICE void fill(Prepare prepare) {
    Layout::landed(values_, ring_.stage()).wait(parity_);
    prepare((values_ ? Layout::value_base : 0) + ring_.stage() * Layout::Tile::bytes);
    sm90::publish_shared_writes();
    __syncwarp();
    if (tile::lane_index() == 0) ring_.wait_free().arrive();  // The loader has waited already.
    ring_.advance();
    parity_ ^= ring_.stage() == 0 ? 1U : 0U;
  }

 private:
  typename Layout::TileRing ring_;
  bool values_;
  u32 parity_ = 0;
};

}  // namespace anywarp::attention
