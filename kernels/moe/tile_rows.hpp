#pragma once

// The launches around the GEMMs, for the tile and native tiers.

#include "kernels/moe/layer.hpp"

namespace anywarp::moe {

/// tile.cu has the kernels.
struct TileRows {
  template <class Items>
  static void each(const Stream& stream, const Items& items);
  static void sort(const Stream& stream, const Sort& sort, const Gather& gather);
};

/// Only builds on the sm80 primitives have these two.
Variant skinny_variant();
/// Whether it takes the layer, and the experts have at most so many rows on average.
bool suits_skinny(const Moe& op, int rows);

Variant unsorted_variant();
bool suits_unsorted(const Moe& op);

}  // namespace anywarp::moe
