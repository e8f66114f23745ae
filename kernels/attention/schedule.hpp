#pragma once

// The launch's shape, which the host chooses without knowing the lengths. units.hpp says which block takes what.

#include "kernels/attention/unit.hpp"

namespace anywarp::attention {

/// What a kernel asks of its schedule.
struct Tiling {
  int rows, keys;
  int resident;               // How many blocks the device runs at once.
  bool persistent = false;    // Whether no more than those are launched. Otherwise each takes one unit.
  bool merges_pairs = false;  // Whether it needs no second launch for two parts.
  int start_up = 2;           // What a unit takes to start and end, in blocks of keys.
  bool has_bands = false;     // See bands.hpp.
};

/// What a worker leaves for the merge: the tile whose first part it took, if it took no more of it.
struct SplitTile {
  struct alignas(16) Tile {
    int parts;  // Under 2 for none.
    int head;
    int first_token;  // Its sequence's.
    int first_row;
  } tile;
  int rows;
  std::uint64_t tally;  // See hopper_late_merge.hpp.
};

struct Schedule {
  static constexpr int max_parts = 64, max_workers = 1024;
  /// The rows that the workspace holds, over all parts: two tiles for each SM of a Hopper card.
  static constexpr int max_partial_rows = 2 * 136 * 128;
  /// The most tiles of one sequence that are dealt out.
  static constexpr int max_dealt_tiles = 256;

  Divisor tile_rows, block_keys;
  int tiles;      // An upper bound.
  Divisor parts;  // Of every tile, where nothing is dealt out.
  int blocks;     // Of the grid.
  int workers;    // How many of those have keys dealt to them by cost. It may be 0.
  int start_up;
  int resident;
  int most_cost;     // Of one sequence and head, so that the total fits 32 bits.
  int part_rows;     // From one part of a tile to the next, in the workspace.
  float merge_cost;  // Of one more part, in blocks of keys. 0 where waves or pairs set the number of parts.
  SplitTile* splits;
  float* partials;
  // These come last: among the others, they make Clang reserve scratch memory in AMD's kernels.
  int longest_few;   // Up to this cost, a sequence of few tiles is left whole.
  bool has_bands;    // See bands.hpp.
  bool merges_late;  // See hopper_late_merge.hpp.

  /// One block for each tile.
  static Schedule unsplit(const Problem& p, const Tiling& tiling, void* workspace) {
    // The tiles before each sequence's last are full. Any one sequence may have all the tokens, whatever the hint.
    const i64 earlier_tiles = ceil_div<i64>(i64{p.tokens} * p.group, tiling.rows) - 1;
    const auto tiles = static_cast<int>(p.sequences + (p.encoder ? p.sequences * earlier_tiles : earlier_tiles));
    Schedule s{tiling.rows, tiling.keys, tiles, 1, tiles * p.kv_heads, 0, tiling.start_up, tiling.resident};
    s.splits = static_cast<SplitTile*>(workspace);
    if (workspace != nullptr && !p.encoder) s.partials = reinterpret_cast<float*>(s.splits + max_workers);
    return s;
  }

  /// Every tile is split alike if that leaves no unit long, or if there is only one sequence.
  static Schedule of(const Problem& p, const Tiling& tiling, void* workspace) {
    const i64 rows = i64{p.tokens} * p.group;
    const i64 likely_units = greater<i64>(p.sequences, ceil_div<i64>(rows, tiling.rows)) * p.kv_heads;
    const int blocks = ceil_div(keys_seen(p, p.expected_keys, ceil_div(tiling.rows, p.group)), tiling.keys);
    // In sixteenths of a block of keys. The merge takes about half a start-up, and more with its parts and rows.
    const auto cost = [&](int parts) {
      const bool is_pair = parts == 2 && tiling.merges_pairs;
      const i64 merge = (parts == 1 ? 0
                         : is_pair  ? 12
                                    : 12 + parts + parts * output_rows(p) / 256) *
                        tiling.start_up / 2;
      return 16 * ceil_div<i64>(likely_units * parts, tiling.resident) * (ceil_div(blocks, parts) + tiling.start_up) +
             merge;
    };
    int best = 1;
    i64 least = cost(1);
    for (int parts = 2, most = lesser(most_parts(p), blocks); parts <= most; ++parts) {
      if (const i64 own = cost(parts); own < least) {
        best = parts;
        least = own;
      }
    }
    Schedule s = unsplit(p, tiling, workspace);
    if (s.is_worth_dealing(p, ceil_div(blocks, best))) return s.dealt(p, tiling);
    s.parts = best;
    // A search delays the first loads, so it takes tiles that are many and uneven.
    s.has_bands = best == 1 && likely_units > tiling.resident && rows > 2 * i64{p.sequences} * tiling.rows &&
                  gains_by_bands(p, tiling);
    if (best > 2 && likely_units * best <= tiling.resident)
      s.merge_cost = static_cast<float>((96 + output_rows(p) * p.value_size / 256) * tiling.start_up) / (256 * 32);
    s.part_rows = static_cast<int>(output_rows(p));
    s.blocks = tiling.persistent ? lesser(s.units(p), tiling.resident) : s.units(p);
    return s;
  }

  /// `longest` is the most blocks of keys that one block of threads may get otherwise. Dealing costs a survey of the
  /// lengths and a second launch, and past some thousands of sequences no single one matters.
  bool is_worth_dealing(const Problem& p, int longest) const {
    return !p.encoder && p.sequences > 1 && longest > 4 * start_up && p.sequences <= 2048 &&
           i64{p.sequences} * p.kv_heads <= 1 << 16 && tiles <= max_length / p.sequences;
  }

  Schedule dealt(const Problem& p, const Tiling& tiling) const {
    Schedule s = *this;
    s.part_rows = 2 * lesser<int>(tile_rows, p.tokens * p.group);
    // Blocks that take one unit each start as others end, and it takes smaller units for them to end together.
    const int wanted = lesser((tiling.persistent ? 1 : 2) * tiling.resident, +max_workers);
    const int most = lesser(wanted, static_cast<int>(partial_rows(p) / s.part_rows));
    // With as many for each head, they read the same pages at the same time. Rows of 128 bytes need that for the DRAM's
    // full speed.
    s.workers = most - (16 * (most % p.kv_heads) <= most ? most % p.kv_heads : 0);
    s.blocks = tiling.persistent ? tiling.resident : s.workers + units(p);
    s.has_bands = gains_by_bands(p, tiling);
    // Among rounds of whole tiles, short ones fill the last round's gaps.
    if (s.has_bands && s.is_mostly_prefill(p)) s.longest_few = 5 * start_up;
    s.most_cost = max_length / 2 / (p.sequences * p.kv_heads);
    return s;
  }

  /// Whether its rows make two tiles for every block and for every sequence. As a rule, little is then dealt out.
  bool is_mostly_prefill(const Problem& p) const {
    const i64 full_tiles = p.tokens * p.group / tile_rows;
    return full_tiles * p.kv_heads >= 2 * i64{resident} && full_tiles >= 2 * i64{p.sequences};
  }

  bool needs_merge() const { return parts > 1 || (workers > 0 && !merges_late); }

  /// A row of the workspace holds its SoftmaxState, and from 16 bytes on its accumulator.
  static AW_SHARED_CODE int partial_floats(const Problem& p) { return 4 + p.value_size; }

  static i64 partial_rows(const Problem& p) { return lesser<i64>(4 * max_parts * output_rows(p), max_partial_rows); }

  /// Also enough for any smaller problem.
  static std::size_t workspace_bytes(const Problem& p) {
    if (p.encoder) return sizeof(Chunk);  // See `always_loads`.
    return max_workers * sizeof(SplitTile) + sizeof(float) * partial_floats(p) * partial_rows(p);
  }

  /// How many of `keys` a tile of `tokens` sees at most.
  static AW_SHARED_CODE int keys_seen(const Problem& p, int keys, int tokens) {
    return static_cast<int>(lesser<i64>(keys, i64{p.behind} + p.ahead + tokens));
  }

  AW_SHARED_CODE int tiles_of(const Problem& p, const Sequence& sequence) const {
    return ceil_div(sequence.tokens * p.group, tile_rows);
  }

  /// An upper bound, for those that are not dealt out.
  AW_SHARED_CODE int units(const Problem& p) const { return tiles * parts * p.kv_heads; }

  /// With all of the tile's keys. `tile` counts back from its sequence's last, except in the encoder.
  AW_SHARED_CODE Unit unit_of(const Problem& p, const Sequence& sequence, int tile, int head) const {
    Unit unit{sequence, head};
    unit.first_row = (p.encoder ? tile : tiles_of(p, sequence) - 1 - tile) * tile_rows;
    if (sequence.padded_tokens == 0 || unit.first_row < 0) return unit;
    unit.rows = lesser<int>(tile_rows, sequence.padded_tokens * p.group - unit.first_row);
    unit.live_rows = greater(lesser<int>(tile_rows, sequence.tokens * p.group - unit.first_row), 0);
    unit.parts = 1;
    if (unit.live_rows == 0) return unit;

    const int length = sequence.prefix + sequence.tokens;
    const int first = unit.position(p, 0);
    const int last = unit.position(p, tile_rows);
    unit.begin = greater(first - p.behind, +sequence.first_key);
    unit.end = lesser(last + p.ahead, length - 1) + 1;
    if (unit.begin >= unit.end) return unit;
    unit.shared_begin = greater(last - p.behind, +sequence.first_key);
    unit.shared_end = lesser(first + p.ahead, length - 1) + 1;
    unit.cached_end = p.has_new_keys ? +sequence.prefix : +unit.end;
    unit.cached_blocks = unit.begin < unit.cached_end ? ceil_div(unit.cached_end - (unit.begin & ~15), block_keys) : 0;
    unit.end_block = unit.cached_blocks + ceil_div(unit.end - greater(unit.begin, unit.cached_end), block_keys);
    return unit;
  }

  /// One of up to `parts` equal parts of a whole unit. The others have no rows.
  AW_SHARED_CODE Unit part_of(const Problem& p, Unit unit, int part) const {
    const int blocks = unit.end_block;
    unit.parts = parts_for(blocks);
    unit.partial_row = part * part_rows + (unit.head * p.tokens + unit.sequence.first) * p.group + unit.first_row;
    const int each = unit.parts == parts ? blocks / parts : blocks / unit.parts;
    const int longer = blocks - each * unit.parts;
    unit.first_block = part * each + lesser(part, longer);
    unit.end_block = unit.first_block + each + (part < longer ? 1 : 0);
    if (part >= unit.parts) unit.rows = 0;
    return unit;
  }

  /// Of a persistent kernel's block, which is none unless that is under `workers`. They run backwards, since the first
  /// blocks have the longest whole tiles.
  AW_SHARED_CODE int worker_of(int block) const { return blocks - 1 - block; }

  template <class Memory>
  AW_SHARED_CODE void leave(int worker, const SplitTile& split) const {
    Memory::store(&splits[worker].tile, split.tile);
    Memory::store(&splits[worker].rows, split.rows);
  }

  /// A worker has room for two parts: one that goes on from the worker before, and then one that starts a tile.
  AW_SHARED_CODE int partial_row_of(int worker, bool starts_tile) const {
    return worker * part_rows + (starts_tile ? part_rows / 2 : 0);
  }

  /// Of the part that is `later` parts after `unit`, which is then a first.
  AW_SHARED_CODE float* partial(const Problem& p, const Unit& unit, int row, int later = 0) const {
    const int further = later * part_rows - (workers > 0 && later > 0 ? part_rows / 2 : 0);
    return partials + (unit.partial_row + further + row) * partial_floats(p);
  }

 private:
  /// The keys may be far fewer than the host allowed for, and then a part must not be quicker than its merge.
  AW_SHARED_CODE int parts_for(int blocks) const {
    const int most = greater(lesser<int>(parts, blocks), 1);
    if (most == 1 || merge_cost == 0) return most;
    const float square = static_cast<float>(blocks) * merge_cost;  // Of the best length.
    const auto length = static_cast<int>(fused(square, inverse_square_root(square), 0.5F));
    return lesser(ceil_div(blocks, greater(length, 1)), most);
  }

  /// They are for several sequences, each of whose tiles see ever more keys.
  static bool gains_by_bands(const Problem& p, const Tiling& tiling) {
    return !p.encoder && p.sequences > 1 && p.ahead == 0 && p.behind > 4 * tiling.keys && tiling.has_bands;
  }

  static i64 output_rows(const Problem& p) { return i64{p.tokens} * p.kv_heads * p.group; }
  static int most_parts(const Problem& p) {
    return p.encoder ? 1 : static_cast<int>(lesser<i64>(max_parts, max_partial_rows / output_rows(p)));
  }
};

/// What every kernel takes.
struct Arguments {
  Problem problem;
  Schedule schedule;
};

}  // namespace anywarp::attention
