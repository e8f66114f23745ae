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

}  // namespace anywarp::moe
