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

/// Whether the experts are quantised, and have at most so many rows on average.
inline bool has_quantised_rows(const Moe& op, int rows) {
  return size_of(op.up.dtype()) == 1 && op.expert_ids.elements() <= rows * op.up.shape(0);
}

Variant unsorted_variant();
/// Whether the tokens seldom share an expert: there is one, or there are at least so many experts for each pair.
bool suits_unsorted(const Moe& op, int experts_a_pair);

}  // namespace anywarp::moe
