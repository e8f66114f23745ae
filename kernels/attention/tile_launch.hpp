#pragma once

// What the tile tier's sources share.

#include "kernels/attention/variants.hpp"

namespace anywarp::attention {

/// The second launch, if the schedule needs one.
void merge_tile_parts(const Stream& stream, const Arguments& a);

/// Only builds on the sm80 primitives have it.
Variant sm80_decode_variant();

}  // namespace anywarp::attention
