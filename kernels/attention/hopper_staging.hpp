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

/// By a warp, before it converts them: the keys that are not `live` become zeros.
template <class Tile>
AW_DEVICE void zero_dead_keys(int tile, KeyRange live) {
  constexpr int chunks = 4 * Tile::stacks;
  if (live.begin <= 0 && live.end >= Tile::keys) return;
  AW_ROLLED
  for (int index = tile::lane_index(); index < Tile::keys * chunks; index += 32) {
    if (!live.holds(index / chunks))
      simt::store_shared(tile + Fp8Staging<Tile>::offset(index / chunks, index % chunks), Chunk{});
  }
  __syncwarp();
}

/// A warp converts a block's keys to f16, in place. The consumers wait for this, so it has no loop and no predicate.
template <class Tile>
AW_DEVICE void convert_keys(int tile) {
  // A lane has four chunks of a batch of keys, and loads the next batch before it converts one.
  constexpr int keys = Tile::keys, batch = 32 / Tile::stacks;
  static_assert(keys % batch == 0);
  const int lane = ptx::lane_here() & 31;
  // Four lanes have a key. Those that share a pass of the banks have keys k and k ^ 5, so nothing conflicts.
  const int own_key = (lane / 8) ^ (lane / 4 % 2 * 5);
  const auto row = [&](int key, int i) { return tile + (key + i / Tile::stacks * 8) * sm90::box_row_bytes; };
  Chunk bytes[2][4];
  AW_UNROLL
  for (int turn = 0; turn <= keys / batch; ++turn) {
    AW_UNROLL
    for (int i = 0; turn < keys / batch && i < 4; ++i)
      bytes[turn % 2][i] = simt::load_shared<Chunk>(row(turn * batch, i) +
                                                    Fp8Staging<Tile>::offset(own_key, i % Tile::stacks * 4 + lane % 4));
    if (turn == 0) continue;
    __syncwarp();
    AW_UNROLL
    for (int i = 0; i < 8; ++i) {
      const u32* words = bytes[(turn - 1) % 2][i / 2].word + i % 2 * 2;
      simt::store_shared(
          row((turn - 1) * batch, i / 2) + Tile::offset(own_key, i / 2 % Tile::stacks * 8 + lane % 4 * 2 + i % 2),
          Chunk{{ptx::cvt_fp8_pair(words[0]), ptx::cvt_high_fp8_pair(words[0]), ptx::cvt_fp8_pair(words[1]),
                 ptx::cvt_high_fp8_pair(words[1])}});
    }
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
    Layout::landed(values_, ring_.stage()).wait(ring_.parity());
    prepare((values_ ? Layout::value_base : 0) + ring_.stage() * Layout::Tile::bytes);
    sm90::publish_shared_writes();
    __syncwarp();
    if (tile::lane_index() == 0) ring_.full(ring_.stage()).arrive();
    ring_.advance();
  }

 private:
  typename Layout::TileRing ring_;
  bool values_;
};

}  // namespace anywarp::attention
