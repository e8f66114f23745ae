#pragma once

// CoreX takes no inline PTX, so these are the CUDA 10.2 API's own functions.

#include "backends/gpu/simt.hpp"

namespace anywarp::simt {

// On CoreX the 32-bit mask is reported to span all 64 lanes.
AW_DEVICE u32 shuffle(u32 value, int from_lane) { return __shfl_sync(~0U, value, from_lane, ANYWARP_LANES); }
AW_DEVICE u32 shuffle_xor(u32 value, int mask) { return __shfl_xor_sync(~0U, value, mask, ANYWARP_LANES); }
AW_DEVICE bool any_lane(bool vote) { return __any_sync(~0U, vote) != 0; }

AW_DEVICE Chunk load_streaming(const void* address) { return load_global<Chunk>(address); }

}  // namespace anywarp::simt
