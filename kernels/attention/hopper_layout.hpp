#pragma once

// What the producers and the consumers of the wgmma kernel share: its arguments, its shared memory and its rings.

#include "kernels/attention/hopper_late_merge.hpp"
#include "kernels/attention/hopper_loads.hpp"
#include "kernels/attention/hopper_rows.hpp"
#include "kernels/attention/units.hpp"
#include "presets.hpp"

namespace anywarp::attention {

/// Where gathered vectors lie, in steps of `unit` bytes. The warps that gather have barely the time to find them.
struct VectorSteps {
  const char* data;
  i64 head_pitch;
  int unit, page_steps, slot_steps;
  bool reaches;  // Whether an int counts the steps to every vector.

  static VectorSteps of(const HeadVectors& vectors, int slots, int pages) {
    const i64 page_pitch = pages > 1 ? vectors.page_pitch : 0, slot_pitch = slots > 1 ? vectors.slot_pitch : 0;
    const i64 pitches = page_pitch | slot_pitch | i64{1} << 30, unit = pitches & -pitches;
    const i64 span = std::abs(page_pitch) * (pages - 1) + std::abs(slot_pitch) * (slots - 1);
    return {vectors.data,
            vectors.head_pitch,
            static_cast<int>(unit),
            static_cast<int>(page_pitch / unit),
            static_cast<int>(slot_pitch / unit),
            span / unit <= INT32_MAX};
  }
};

struct HopperArguments {
  VectorMaps keys, values;
  Arguments common;
  bool paired;              // See PairMerge.
  bool permuted_values;     // See HopperTile.
  bool gathers;             // In place of TMA, for small pages.
  VectorSteps gathered[4];  // The new keys and values, and the cache's.
};

template <bool may_deal = true>
using BandedUnits = Units<tile::GlobalMemory, tile::Warp, may_deal, /*may_band=*/true>;

/// Whether two blocks can share out a tile's keys, and merge their parts within their cluster.
constexpr bool merges_pairs(const AttentionTile& config, bool fp8) {
  return config.rows == 128 && config.most_head <= 128 && !fp8;
}

/// What a kernel is built for. Each form leaves out more.
enum class Form {
  whole,
  plain,  // No softcap or ALiBi, which make two consumers' main loop spill.
  lean,   // Nor dealing, gathering or a gate, whose mere code costs a launch over a microsecond.
};

template <int preset, int head_size, bool is_fp8, Form form = Form::whole>
struct HopperLayout {
  static constexpr AttentionTile config = presets::attention_native[preset];
  static constexpr int head = head_size, rows = config.rows, keys = config.keys, warps = config.warps;
  static constexpr bool fp8 = is_fp8, may_pair = merges_pairs(config, is_fp8);
  static constexpr bool plain = form != Form::whole, lean = form == Form::lean;
  /// In MLA the values are the first part of the keys, and each consumer has half of their columns. Each also
  /// multiplies half of every key.
  static constexpr bool is_mla = head == max_head_size;
  static constexpr bool holds_queries = head <= 128, takes_split = holds_queries && !fp8;
  static constexpr int consumers = warps / 4, columns = lesser(head, 256);
  static constexpr int stages = holds_queries ? 3 : is_mla ? 4 : 2, records = 4;
  static constexpr int rings = is_mla ? 1 : 2;

  using Tile = HopperTile<head, keys>;
  using Record = tile::SharedRecord<Unit>;
  using Pair = PairMerge<columns, warps>;
  using TileRing = sm90::Ring<stages>;

  static constexpr int value_base = is_mla ? 0 : stages * Tile::bytes, rows_base = value_base + stages * Tile::bytes;
  static constexpr int merge_base = rows_base + rows * 2 * head,
                       record_base = merge_base + (may_pair ? Pair::shared_bytes
                                                   : is_mla ? 4 * rows * keys
                                                            : 0);
  static constexpr int units_base = record_base + records * Record::bytes;
  // Beside each stage of keys, whether its block needs a mask.
  static constexpr int note_base = units_base + tile::SharedRecord<BandedUnits<>>::bytes,
                       edge_barrier = note_base + 16 * stages;
  // Beside each record, whether its unit met a page that the cache lacks.
  static constexpr int flag_base = edge_barrier + 16, landed_base = flag_base + 4 * records;
  static constexpr int late_base = landed_base + 16 * stages, ring_base = late_base + 32;
  static constexpr bool may_merge_late = rows == 128 && !lean;
  using Late = LateMerge<warps, late_base>;
  static constexpr int shared_bytes = ring_base + sm90::Ring<2 * stages + records>::shared_bytes;

  static AW_DEVICE TileRing ring_of(bool values) {
    return TileRing(ring_base + (values && !is_mla ? TileRing::shared_bytes : 0));
  }
  static AW_DEVICE int note(int stage) { return note_base + 16 * stage; }
  static AW_DEVICE sm90::Barrier edge_landed() { return {ptx::shared_address(edge_barrier)}; }
  /// For copies that the consumers cannot take as they land.
  static AW_DEVICE sm90::Barrier landed(bool values, int stage) {
    return {ptx::shared_address(landed_base + 16 * stage + (values ? 8 : 0))};
  }

  /// A unit of no rows ends it.
  struct UnitRing : sm90::Ring<records> {
    AW_DEVICE UnitRing() : sm90::Ring<records>(ring_base + 2 * TileRing::shared_bytes) {}

    AW_DEVICE Record record() const { return {record_base + this->stage() * Record::bytes}; }
    AW_DEVICE int lacks_page() const { return flag_base + 4 * this->stage(); }
  };
};

}  // namespace anywarp::attention
