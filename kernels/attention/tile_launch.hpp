#pragma once

// What the tile tier's sources share.

#include "kernels/attention/variants.hpp"

namespace anywarp::attention {

/// The second launch, if the schedule needs one.
void merge_tile_parts(const Stream& stream, const Arguments& a);

/// Only builds on the sm80 primitives have it.
Variant sm80_decode_variant();

/// Whether its warps take two KV heads at once.
bool pairs_heads(const Problem& p);

}  // namespace anywarp::attention
