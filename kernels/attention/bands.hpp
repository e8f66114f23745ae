#pragma once

// The order of a persistent kernel's whole tiles. Blocks take them in turn, which is fair only if their costs descend,
// while the L2 wants a sequence's tiles together. So they are listed in a few *bands* by the keys that they see, the
// most first, and within a band a sequence at a time.

#include "kernels/attention/tiles.hpp"

namespace anywarp::attention {

/// All lanes of a `Warp` make each call together. `is_whole(sequence)` says whether its tiles are in the list.
template <class Memory, class Warp>
struct Bands {
  int width = 0;  // In keys, or 0 for one band.

  /// Reads all the lengths, and puts `cursor` on the first band that has tiles.
  template <class IsWhole>
  static AW_SHARED_CODE Bands of(const Arguments& a, Cursor& cursor, IsWhole is_whole) {
    const Problem& p = a.problem;
    const Schedule& s = a.schedule;
    int longest = 1;
    AW_ROLLED
    for (int index = Warp::lane(); index < p.sequences; index += Warp::lanes) {
      const Sequence own = p.sequence<Memory>(index);
      if (is_whole(own)) longest = greater(longest, own.prefix + own.tokens);
    }
    const int blocks = ceil_div(-Warp::least(-longest), s.block_keys);
    const int width = greater(ceil_div(blocks, +count), least_tiles * s.tile_rows / p.group / s.block_keys);
    cursor = {(count - ceil_div(blocks, width)) * p.sequences, 0};
    return {width * s.block_keys};
  }

  /// Entry `index` of the list, in which heads come fastest.
  template <class IsWhole>
  AW_SHARED_CODE TileIndex find(const Arguments& a, int index, Cursor& cursor, IsWhole is_whole) const {
    const Problem& p = a.problem;
    const int entries = (width > 0 ? count : 1) * p.sequences;
    const auto top_of = [&](int entry) { return width > 0 ? (count - entry / p.sequences) * width : max_length; };
    const int tile = cursor.seek<Warp>(entries, index / p.kv_heads, [&](int entry) {
      const Sequence own = p.sequence<Memory>(width > 0 ? entry % p.sequences : entry);
      if (!is_whole(own)) return 0;
      if (own.is_bad()) return entry >= entries - p.sequences ? 1 : 0;  // So that a block comes to mark it.
      if (width == 0) return a.schedule.tiles_of(p, own);
      return tiles_within(a, own, top_of(entry)) - tiles_within(a, own, top_of(entry) - width);
    });
    if (width == 0 || cursor.entry >= entries)
      return {lesser<int>(cursor.entry, p.sequences), tile, index % p.kv_heads, 0};
    const Sequence own = p.sequence<Memory>(cursor.entry % p.sequences);
    const int later = a.schedule.tiles_of(p, own) - tiles_within(a, own, top_of(cursor.entry));
    return {own.index, later + tile, index % p.kv_heads, 0};
  }

 private:
  // Each band may read the keys from memory again, and it takes four tiles' MMAs to hide that.
  static constexpr int count = 8, least_tiles = 4;

  /// How many of its tiles see no more than `keys`.
  static AW_SHARED_CODE int tiles_within(const Arguments& a, const Sequence& sequence, int keys) {
    const int tokens = greater(keys - sequence.prefix, 0);
    return tokens >= sequence.tokens ? a.schedule.tiles_of(a.problem, sequence)
                                     : tokens * a.problem.group / a.schedule.tile_rows;
  }
};

}  // namespace anywarp::attention
