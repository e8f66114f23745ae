#pragma once

// The search for a tile among the sequences, whose lengths are on the device.

#include "kernels/attention/schedule.hpp"

namespace anywarp::attention {

/// An entry of a list, which as a rule is of the sequences, and the total size of those before it.
struct Cursor {
  int entry = 0, before = 0;

  /// Moves on to the entry that holds `place`, and returns how far into it that lies; or moves past the last. By a
  /// whole `Warp`.
  template <class Warp, class SizeOf>
  AW_SHARED_CODE int seek(int entries, int place, SizeOf size_of) {
    if (place < before) *this = {};
    AW_ROLLED
    for (int passed = Warp::lanes; passed == Warp::lanes && entry < entries; entry += passed) {
      const int index = entry + Warp::lane();
      int total = index < entries ? size_of(index) : 0;
      AW_UNROLL
      for (int step = 1; step < Warp::lanes; step *= 2) {
        const int below = Warp::of_lane(total, greater(Warp::lane() - step, 0));
        // It saturates, so that lengths that overlap cannot overflow it.
        if (Warp::lane() >= step) total += lesser(below, INT32_MAX - total);
      }
      passed = Warp::total(total <= place - before ? 1 : 0);
      const int skipped = Warp::of_lane(total, greater(passed - 1, 0));
      before += passed > 0 ? skipped : 0;
    }
    return place - before;
  }
};

/// A tile, and which part of its keys where all tiles are split alike.
struct TileIndex {
  int sequence;  // Past the last for none.
  int tile, head, part;

  /// Of entry `index` in the list of all tiles. Heads come fastest, then parts. The first tiles are each sequence's
  /// last, so that decodes need no search.
  template <class Memory, class Warp>
  static AW_SHARED_CODE TileIndex of(const Arguments& a, int index, Cursor& cursor) {
    const Problem& p = a.problem;
    const Schedule& s = a.schedule;
    const int place = index / p.kv_heads / s.parts;
    TileIndex own{place % p.sequences, place / p.sequences, index % p.kv_heads, index / p.kv_heads % s.parts};
    if (p.encoder || p.sequences == 1 || own.tile == 0) return own;
    own.tile = 1 + cursor.seek<Warp>(p.sequences, place - p.sequences, [&](int sequence) {
      return greater(s.tiles_of(p, p.sequence<Memory>(sequence)) - 1, 0);
    });
    own.sequence = cursor.entry;
    return own;
  }

  /// It has no rows if there is no such tile. A sequence with bad lengths is left in it once for each head.
  template <class Memory>
  AW_SHARED_CODE Unit unit(const Arguments& a) const {
    if (sequence >= a.problem.sequences) return {};
    const Sequence own = a.problem.sequence<Memory>(sequence);
    if (own.is_bad() && tile + part > 0) return {};
    return a.schedule.unit_of(a.problem, own, tile, head);
  }
};

}  // namespace anywarp::attention
