#pragma once

// 4-bit codes are quickest to widen if codes i and i + 4 of a word make a pair. What they multiply must then follow.

#include "backends/tile/warp.hpp"

namespace anywarp::tile {

AW_DEVICE Chunk in_nibble_order(const Chunk& halves) {
  const auto pair = [&](int i) {
    return pick_bytes(halves.word[i / 2], halves.word[i / 2 + 2], i % 2 == 0 ? 0x5410 : 0x7632);
  };
  return {{pair(0), pair(1), pair(2), pair(3)}};
}

/// Which element is at `place` in that order.
AW_DEVICE int nibble_at(int place) { return (place & ~7) | (place >> 1 & 3) | (place & 1) << 2; }

}  // namespace anywarp::tile
