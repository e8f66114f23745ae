#pragma once

// A tile's rows are tokens times the query heads of one KV head, so that those read the cache once. A *unit* is one
// tile over one part of its keys (split-KV), in blocks that the mask does not wholly hide.

#include "kernels/attention/problem.hpp"

namespace anywarp::attention {

/// Pages are as a rule a multiple of this, so a *group* of as many keys lies in one.
inline constexpr int group_keys = 16;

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
  int parts;        // Into which its tile's keys are split.
  int partial_row;  // Where its rows go in the workspace, if there are several.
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

  /// Whether no other tile reads its keys.
  AW_SHARED_CODE bool is_only_tile(const Problem& p) const { return live_rows == sequence.tokens * p.group; }

  /// The token of a row, among its sequence's. A row without a query repeats the last that has one.
  AW_SHARED_CODE int token(const Problem& p, int row) const {
    return (first_row + lesser(row, live_rows - 1)) / p.group;
  }
  AW_SHARED_CODE int position(const Problem& p, int row) const { return sequence.prefix + token(p, row); }
  AW_SHARED_CODE int query_head(const Problem& p, int row) const {
    return head * p.group + (first_row + row) % p.group;
  }

  AW_SHARED_CODE const char* query(const Problem& p, int row) const {
    return p.q.at(p.batch_of(sequence), sequence.first + token(p, row), query_head(p, lesser(row, live_rows - 1)));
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

/// The table's entry for a live position, or the page of the new keys. Kernels ask a block ahead to hide its latency.
template <class Memory>
AW_SHARED_CODE LoadedIndex page_of(const Problem& p, const Unit& unit, const KeyBlock& block, int position) {
  if (!block.cached) return {p.batch_of(unit.sequence), 0};
  return LoadedIndex::at<Memory>(p.block_table.at(0, unit.sequence.index, position / p.page_size), p.has_wide_table);
}

/// Whether an entry is out of range. Its keys are read from another page, and the rows that meet them become NaN.
AW_SHARED_CODE bool lacks_page(const Problem& p, const KeyBlock& block, int page) {
  return block.cached && static_cast<u32>(page) >= static_cast<u32>(p.pages);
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

}  // namespace anywarp::attention
