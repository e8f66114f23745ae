#pragma once

// How attention is shared out. A tile's rows are tokens times the query heads of one KV head, so that those read the
// cache once. A *unit* is one tile over one part of its keys, in blocks that the mask does not wholly hide.

#include "kernels/attention/problem.hpp"

namespace anywarp::attention {

struct KeyBlock {
  int first;       // The position of its first key.
  int begin, end;  // Of the keys that the tile sees. Any others may be dead.
  bool cached;     // A block is wholly in the cache, or wholly new.

  /// The position of key `index`, or of the nearest that is live. Loading that in its place needs no predicate.
  AW_SHARED_CODE int nearest_live(int index) const { return greater(lesser(first + index, end - 1), begin); }
  AW_SHARED_CODE bool is_live(int index) const { return first + index >= begin && first + index < end; }
};

/// Indices into a block of keys.
struct KeyRange {
  int begin, end;

  AW_SHARED_CODE bool holds(int index) const { return index >= begin && index < end; }

  /// Eight halves, one for each key from the first, with zeros for those outside the range.
  AW_SHARED_CODE Chunk of(Chunk halves) const {
    AW_UNROLL
    for (int i = 0; i < 8; ++i) halves.word[i / 2] &= holds(i) ? ~0U : 0xffff0000U >> (i % 2 * 16);
    return halves;
  }
};

struct Unit {
  Sequence sequence;
  int head;         // Of the KV heads.
  int first_row;    // Among its sequence's.
  int rows;         // Those that are written. None if the unit has nothing to do.
  int live_rows;    // Those of them that have a query.
  int part, parts;  // `parts` counts only those that have keys.
  int first_block, end_block;
  int begin, end;  // The keys that any of its rows sees.
  int cached_end, cached_blocks;
  int shared_begin, shared_end;  // The keys that all of its rows see.

  /// Cached blocks start on multiples of 16, and so keep step with pages of that size.
  AW_SHARED_CODE KeyBlock block(int index, int keys) const {
    const bool cached = index < cached_blocks;
    const int first =
        cached ? (begin & ~15) + index * keys : greater(begin, cached_end) + (index - cached_blocks) * keys;
    return {first, greater(first, begin), lesser(first + keys, end - (cached ? end - cached_end : 0)), cached};
  }

  /// Whether any of `keys` from the block's first on is dead, or hidden from some row.
  AW_SHARED_CODE bool needs_mask(const KeyBlock& block, int keys) const {
    return block.first < shared_begin || block.first + keys > lesser(block.end, shared_end);
  }

  /// The token of a row, among its sequence's. A row without a query repeats the last that has one.
  AW_SHARED_CODE int token(const Problem& p, int row) const {
    return (first_row + lesser(row, live_rows - 1)) / p.group;
  }
  AW_SHARED_CODE int position(const Problem& p, int row) const { return sequence.prefix + token(p, row); }
  AW_SHARED_CODE int query_head(const Problem& p, int row) const {
    return head * p.group + (first_row + row) % p.group;
  }

  AW_SHARED_CODE const char* query(const Problem& p, int row) const {
    return p.q.at(sequence.page, sequence.first + token(p, row), query_head(p, lesser(row, live_rows - 1)));
  }
};

/// The keys of a block that the token at `position` sees.
AW_SHARED_CODE KeyRange visible_keys(const KeyBlock& block, int position, int behind, int ahead) {
  return {greater(block.begin, position - behind) - block.first,
          lesser(block.end - 1, position + ahead) + 1 - block.first};
}
AW_SHARED_CODE KeyRange visible_keys(const Problem& p, const KeyBlock& block, int position) {
  return visible_keys(block, position, p.behind, p.ahead);
}

AW_SHARED_CODE const char* table_entry(const Problem& p, const Unit& unit, int position) {
  return p.block_table.at(0, unit.sequence.index, position / p.page_size);
}

/// The table's entry for a live position, or the page of the new keys. Of an i64 it is the low word: nothing here may
/// use the load's result, since kernels ask a block ahead to hide its latency.
template <class Memory>
AW_SHARED_CODE int page_of(const Problem& p, const Unit& unit, const KeyBlock& block, int position) {
  if (!block.cached) return unit.sequence.page;
  return Memory::template load<int>(table_entry(p, unit, position));
}

/// Whether the entry for which `page_of` gave `page` is out of range. Its keys are read from another page, and the rows
/// that meet them become NaN.
template <class Memory>
AW_SHARED_CODE bool lacks_page(const Problem& p, const Unit& unit, const KeyBlock& block, int position, int page) {
  const bool past_end = block.cached && static_cast<u32>(page) >= static_cast<u32>(p.pages);
  if (!p.has_wide_table || !block.cached) return past_end;
  return past_end || Memory::template load<int>(table_entry(p, unit, position) + 4) != 0;
}

struct Slot {
  int page, slot;
};

/// `page` is from `page_of`, and may be wild.
AW_SHARED_CODE Slot slot_of(const Problem& p, const Unit& unit, const KeyBlock& block, int position, int page) {
  return {block.cached ? static_cast<int>(lesser<u32>(page, p.pages - 1)) : page,
          block.cached ? position % p.page_size : unit.sequence.first + (position - unit.sequence.prefix)};
}

struct KeyAddresses {
  const char* key;
  const char* value;
};

AW_SHARED_CODE KeyAddresses addresses_of(const Problem& p, const Unit& unit, const KeyBlock& block, int position,
                                         int page) {
  const Slot own = slot_of(p, unit, block, position, page);
  return {HeadVectors::either(block.cached, p.k_cache, p.k).at(own.page, own.slot, unit.head),
          HeadVectors::either(block.cached, p.v_cache, p.v).at(own.page, own.slot, unit.head)};
}

/// The launch's shape, which the host chooses without knowing the lengths.
struct Schedule {
  static constexpr int max_parts = 64;
  /// The rows that the workspace holds, over all parts. A problem with more than half of them fills any card unsplit.
  static constexpr int max_partial_rows = 32768;

  Divisor tile_rows, block_keys;
  int tiles;  // An upper bound.
  Divisor parts;
  float* partials;

  static Schedule unsplit(const Problem& p, int tile_rows, int block_keys, void* workspace) {
    // The tiles before each sequence's last are full. Any one sequence may have all the tokens, whatever the hint.
    const i64 earlier_tiles = ceil_div<i64>(i64{p.tokens} * p.group, tile_rows) - 1;
    const i64 tiles = p.sequences + (p.encoder ? p.sequences * earlier_tiles : earlier_tiles);
    return {tile_rows, block_keys, static_cast<int>(tiles), 1, static_cast<float*>(workspace)};
  }

  /// `resident` is how many units the device runs at once. A kernel that `merges_pairs` needs no second for two parts.
  static Schedule of(const Problem& p, int tile_rows, int block_keys, int resident, void* workspace,
                     bool merges_pairs = false) {
    const i64 rows = i64{p.tokens} * p.group;
    const i64 likely_units = greater<i64>(p.sequences, ceil_div<i64>(rows, tile_rows)) * p.kv_heads;
    const int blocks = ceil_div(lesser(p.expected_keys, p.behind + ceil_div(tile_rows, p.group)), block_keys);
    // In blocks of keys: a unit takes about two to start and end, and the merge one, and more with its parts and rows.
    const auto cost = [&](int parts) {
      const i64 merge = parts == 1 ? 0 : parts == 2 && merges_pairs ? 12 : 12 + parts + parts * output_rows(p) / 256;
      return 16 * ceil_div<i64>(likely_units * parts, resident) * (ceil_div(blocks, parts) + 2) + merge;
    };
    int best = 1;
    i64 least = cost(1);
    for (int parts = 2, most = lesser(most_parts(p), blocks); parts <= most; ++parts) {
      if (const i64 own = cost(parts); own < least) {
        best = parts;
        least = own;
      }
    }
    Schedule split = unsplit(p, tile_rows, block_keys, workspace);
    split.parts = best;
    return split;
  }

  /// A row of the workspace holds its peak and its sum, and from 16 bytes on its weighted values.
  static AW_SHARED_CODE int partial_floats(const Problem& p) { return 4 + p.head_size; }

  static i64 partial_rows(const Problem& p) { return lesser<i64>(max_parts * output_rows(p), max_partial_rows); }

  /// Also enough for any smaller problem.
  static std::size_t workspace_bytes(const Problem& p) {
    if (p.encoder) return sizeof(Chunk);  // See `always_loads`.
    return sizeof(float) * partial_floats(p) * partial_rows(p);
  }

  AW_SHARED_CODE int tiles_of(const Problem& p, const Sequence& sequence) const {
    return ceil_div(sequence.tokens * p.group, tile_rows);
  }

  AW_SHARED_CODE i64 units(const Problem& p) const { return i64{tiles} * parts * p.kv_heads; }

  /// By a whole `Warp`. Heads come fastest, then parts; the tiles with the most keys come first.
  template <class Memory, class Warp>
  AW_SHARED_CODE Unit unit(const Problem& p, int index) const {
    return unit<Memory, Warp>(p, index / p.kv_heads / parts, index % p.kv_heads, index / p.kv_heads % parts);
  }

  template <class Memory, class Warp>
  AW_SHARED_CODE Unit unit(const Problem& p, int tile, int head, int part) const {
    const Place place = find<Memory, Warp>(p, tile);
    if (place.sequence == p.sequences) return {};
    return unit_of(p, p.sequence<Memory>(place.sequence), place.tile, head, part);
  }

  /// `tile` counts as a Place's does.
  AW_SHARED_CODE Unit unit_of(const Problem& p, const Sequence& sequence, int tile, int head, int part) const {
    if (sequence.padded_tokens == 0) return {};
    Unit unit{sequence, head, (p.encoder ? tile : tiles_of(p, sequence) - 1 - tile) * tile_rows};
    unit.rows = lesser<int>(tile_rows, sequence.padded_tokens * p.group - unit.first_row);
    unit.live_rows = greater(lesser<int>(tile_rows, sequence.tokens * p.group - unit.first_row), 0);
    unit.part = part;
    unit.parts = 1;
    if (unit.live_rows == 0) return unit;

    const int length = sequence.prefix + sequence.tokens;
    const int first = unit.position(p, 0);
    const int last = unit.position(p, tile_rows);
    unit.begin = greater(first - p.behind, 0);
    unit.end = lesser(last + p.ahead, length - 1) + 1;
    unit.shared_begin = greater(last - p.behind, 0);
    unit.shared_end = lesser(first + p.ahead, length - 1) + 1;
    unit.cached_end = p.has_new_keys ? +sequence.prefix : +unit.end;
    unit.cached_blocks = unit.begin < unit.cached_end ? ceil_div(unit.cached_end - (unit.begin & ~15), block_keys) : 0;
    const int blocks = unit.cached_blocks + ceil_div(unit.end - greater(unit.begin, unit.cached_end), block_keys);
    unit.parts = lesser<int>(parts, blocks);
    unit.first_block = part * (blocks / parts) + lesser(part, blocks % parts);
    unit.end_block = unit.first_block + blocks / parts + (part < blocks % parts ? 1 : 0);
    if (part >= unit.parts) unit.rows = 0;
    return unit;
  }

  AW_SHARED_CODE float* partial(const Problem& p, const Unit& unit, int row, int part) const {
    const int token = part * p.tokens + unit.sequence.first + unit.token(p, row);
    return partials + (token * p.kv_heads * p.group + unit.query_head(p, row)) * partial_floats(p);
  }

 private:
  struct Place {
    int sequence;
    int tile;  // Back from its sequence's last, except in the encoder.
  };

  static i64 output_rows(const Problem& p) { return i64{p.tokens} * p.kv_heads * p.group; }
  static int most_parts(const Problem& p) {
    return p.encoder ? 1 : static_cast<int>(lesser<i64>(max_parts, max_partial_rows / output_rows(p)));
  }

  /// The first tiles are each sequence's last, so that decodes need no search.
  template <class Memory, class Warp>
  AW_SHARED_CODE Place find(const Problem& p, int tile) const {
    if (p.encoder) return {tile % p.sequences, tile / p.sequences};
    if (tile < p.sequences) return {tile, 0};
    int left = tile - p.sequences;
    for (int first = 0; first < p.sequences; first += Warp::lanes) {
      const int own = first + Warp::lane();
      const int earlier = own < p.sequences ? greater(tiles_of(p, p.sequence<Memory>(own)) - 1, 0) : 0;
      // Capped, so that lengths that overlap cannot overflow the total.
      const i64 total = Warp::total(lesser(earlier, 1 << 24));
      if (total <= left && total < 1 << 24) {
        left -= static_cast<int>(total);
        continue;
      }
      for (int lane = 0; lane < Warp::lanes; ++lane) {
        const int count = Warp::of_lane(earlier, lane);
        if (left < count) return {first + lane, left + 1};
        left -= count;
      }
    }
    return {p.sequences, 0};
  }
};

/// What every kernel takes.
struct Arguments {
  Problem problem;
  Schedule schedule;
};

}  // namespace anywarp::attention
