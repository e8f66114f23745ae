#pragma once

// The wgmma kernel's four producer warps. One finds the block's units, and two load its keys and its values. Halves
// that TMA loads go straight to the consumers, and what is gathered the fourth warp passes on. fp8 takes two warps to
// convert, so there the loader of keys also finds the units.

#include "kernels/attention/hopper_staging.hpp"

namespace anywarp::attention {

template <class Layout>
class Producers {
  using Tile = typename Layout::Tile;
  using UnitRing = typename Layout::UnitRing;
  static constexpr int keys = Layout::keys;

 public:
  /// By one thread, before a block barrier.
  static AW_DEVICE void init(const HopperArguments& arguments) {
    if (Layout::fp8 || gathers(arguments)) StagedLoader<Layout>::init(arguments);
    UnitRing().init(Layout::warps + (Layout::fp8 ? 4 : Layout::rings + (gathers(arguments) ? 1 : 0)));
  }

  /// `warp` counts from the first of them.
  static AW_DEVICE void run(const HopperArguments& arguments, int warp) {
    if constexpr (Layout::fp8) {
      const Arguments& a = arguments.common;
      if (warp >= 2) return convert(warp == 3);
      if (warp == 0) find_first(a);
      stage(arguments, warp == 1, [&](const UnitRing& next) {
        if (warp == 0) find_next(a, next);
      });
    } else if (warp == 0) {
      BandedUnits</*may_deal=*/!Layout::lean> units(arguments.common, first_unit(arguments));
      UnitRing ring;
      while (announce(arguments.common, ring, units.next(arguments.common))) ring.advance();
    } else if (gathers(arguments)) {
      if (warp <= Layout::rings) stage(arguments, warp == 2, [](const UnitRing& /*next*/) {});
      if (warp == 3) pass_on();
    } else if (warp == 1) {
      load</*has_keys=*/true, /*has_values=*/Layout::is_mla>(arguments);
    } else if (warp == 2 && !Layout::is_mla) {
      load</*has_keys=*/false, /*has_values=*/true>(arguments);
    }
  }

  /// By the fourth, while the earlier kernels end: the first unit's queries, into the L2.
  static AW_DEVICE void prefetch_queries(const HopperArguments& arguments) {
    const Arguments& a = arguments.common;
    const Problem& p = a.problem;
    Cursor cursor;
    const TileIndex own = TileIndex::of<EarlyMemory, tile::Warp>(a, first_unit(arguments), cursor);
    const Unit unit = own.unit<EarlyMemory>(a);
    AW_ROLLED
    for (int row = tile::lane_index(); row < unit.live_rows; row += tile::lanes) {
      AW_UNROLL
      for (int byte = 0; byte < 2 * Layout::head; byte += 128) sm90::prefetch_line(unit.query(p, row) + byte);
    }
  }

 private:
  static AW_DEVICE bool gathers(const HopperArguments& arguments) { return !Layout::lean && arguments.gathers; }

  static AW_DEVICE int first_unit(const HopperArguments& arguments) {
    const Divisor& heads = arguments.common.problem.kv_heads;
    const int block = simt::block_index();
    // A pair's parts of one unit lie a round of the heads apart.
    return Layout::may_pair && arguments.paired ? block / 2 + (block / 2 / heads + block % 2) * heads : block;
  }

  /// Returns whether more may follow.
  static AW_DEVICE bool announce(const Arguments& a, const UnitRing& ring, const Unit& unit) {
    if (tile::lane_index() == 0) {
      if (Layout::may_merge_late) Layout::Late::note(a.schedule, unit);
      const sm90::Barrier filled = ring.wait_free();
      ring.record().store(unit);
      filled.arrive();
    }
    __syncwarp();
    return unit.rows > 0;
  }

  // For a finder that has no registers to keep its place in.
  static AW_DEVICE void keep(const BandedUnits<>& units) {
    __syncwarp();
    if (tile::lane_index() == 0) tile::SharedRecord<BandedUnits<>>{Layout::units_base}.store(units);
    __syncwarp();
  }
  static AW_DEVICE void find_first(const Arguments& a) { keep(BandedUnits<>(a, simt::block_index())); }
  static AW_DEVICE void find_next(const Arguments& a, const UnitRing& ring) {
    BandedUnits<> units = tile::SharedRecord<BandedUnits<>>{Layout::units_base}.load();
    announce(a, ring, units.next(a));
    keep(units);
  }

  template <bool has_keys, bool has_values>
  static AW_DEVICE void load(const HopperArguments& arguments) {
    using Copy = BlockCopy<Tile>;
    const Problem& p = arguments.common.problem;
    auto ring = Layout::ring_of(!has_keys);
    u32 edges = 0;
    for (UnitRing units;; units.advance()) {
      units.wait_filled();
      const Unit whole = units.record().load();
      if (whole.rows == 0) return;
      const auto policy = sm90::CachePolicy::of(whole.is_only_tile(p));
      LoadedIndex next_page{};
      if (whole.first_block < whole.end_block) next_page = Copy::page(p, whole, whole.block(whole.first_block, keys));
      bool lacks = false;
      AW_ROLLED
      for (int index = whole.first_block; index < whole.end_block; ++index, ring.advance()) {
        const Unit unit = units.record().load();  // Again, since a producer has few registers.
        const int page = next_page.value();
        next_page = Copy::page(p, unit, unit.block(lesser(index + 1, unit.end_block - 1), keys));
        const KeyBlock block = unit.block(index, keys);
        const Copy copy(p, block);
        const int tile = (has_keys ? 0 : Layout::value_base) + ring.stage() * Tile::bytes;
        const sm90::Barrier filled = ring.wait_free();
        const bool is_edge = has_values && copy.has_partial_group();
        const sm90::Barrier landed = is_edge ? Layout::edge_landed() : filled;
        copy.start(p, unit, has_keys ? arguments.keys : arguments.values, !has_keys, page, tile, landed, policy);
        if (has_values && !copy.is_whole()) {
          copy.zero_dead_groups(tile);
          sm90::publish_shared_writes();
        }
        if (has_keys) lacks |= simt::any_lane(lacks_page(p, block, page));
        __syncwarp();
        if (tile::lane_index() == 0) {
          if (has_keys) simt::store_shared(Layout::note(ring.stage()), unit.needs_mask(block, keys) ? 1 : 0);
          if (has_keys) simt::store_shared(units.lacks_page(), lacks ? 1 : 0);
          landed.arrive_expecting(copy.bytes());
        }
        if (!is_edge) continue;
        landed.wait(edges++ % 2);
        copy.zero_within_groups(tile);
        sm90::publish_shared_writes();
        __syncwarp();
        if (tile::lane_index() == 0) filled.arrive();
      }
      units.release(units.stage());
    }
  }

  /// Calls `function(ring, first block, end block)` for each unit.
  template <class Function>
  static AW_DEVICE void for_each_unit(Function function) {
    for (UnitRing units;; units.advance()) {
      units.wait_filled();
      const Unit unit = units.record().load();
      if (uniform(unit.rows) == 0) return;
      function(units, uniform(unit.first_block), uniform(unit.end_block));
      units.release(units.stage());
    }
  }

  /// `find(ring)` is called for each unit, a unit ahead.
  template <class Find>
  static AW_DEVICE void stage(const HopperArguments& arguments, bool values, Find find) {
    StagedLoader<Layout> loader(arguments, values);
    UnitRing units;
    UnitRing next;
    for (bool is_first = true;; is_first = false, next.advance()) {
      if (!is_first) {
        units.wait_filled();
        if (uniform(units.record().load().rows) == 0) return;
      }
      find(next);
      if (is_first) continue;
      const int end = uniform(units.record().load().end_block);
      AW_ROLLED
      for (int index = uniform(units.record().load().first_block) - 1; index < end; ++index) loader.load(units, index);
      units.release(units.stage());
      units.advance();
    }
  }

  /// Its fence would make the warps that gather wait for all their copies.
  static AW_DEVICE void pass_on() {
    StagedFiller<Layout> key_filler(false);
    StagedFiller<Layout> value_filler(true);
    for_each_unit([&](const UnitRing& /*units*/, int first, int end) {
      AW_ROLLED
      for (int index = first; index < end; ++index) {
        key_filler.fill([](int /*tile*/) {});
        if (!Layout::is_mla) value_filler.fill([](int /*tile*/) {});
      }
    });
  }

  static AW_DEVICE void convert(bool values) {
    StagedFiller<Layout> filler(values);
    for_each_unit([&](const UnitRing& units, int first, int end) {
      AW_ROLLED
      for (int index = first; index < end; ++index) {
        filler.fill([&](int tile) {
          // Only these can have dead keys.
          if (index == 0 || index + 1 == end) {
            const KeyBlock block = units.record().load().block(index, keys);
            zero_dead_keys<Tile>(tile, {block.begin - block.first, block.end - block.first});
          }
          convert_keys<Tile>(tile);
        });
      }
    });
  }
};

}  // namespace anywarp::attention
