#pragma once

// CoreX takes no inline PTX, so these are the CUDA 10.2 API's own functions.

#include "backends/gpu/simt.hpp"

namespace anywarp::simt {

// Integer shuffles are reported to fault on the BI-V100, so the bits travel as a float. A shuffle's 32-bit mask is
// reported to span all 64 lanes.
AW_DEVICE u32 shuffle(u32 value, int from_lane) {
  return bit_cast<u32>(__shfl_sync(~0U, bit_cast<float>(value), from_lane, ANYWARP_LANES));
}
AW_DEVICE u32 shuffle_xor(u32 value, int mask) {
  return bit_cast<u32>(__shfl_xor_sync(~0U, bit_cast<float>(value), mask, ANYWARP_LANES));
}

/// By shuffles, since a vote's 32-bit mask is reported to leave out the upper lanes.
AW_DEVICE bool any_lane(bool vote) {
  float votes = vote ? 1.0F : 0.0F;
  AW_UNROLL
  for (int mask = 1; mask < ANYWARP_LANES; mask *= 2) votes += __shfl_xor_sync(~0U, votes, mask, ANYWARP_LANES);
  return votes != 0;
}

AW_DEVICE Chunk load_streaming(const void* address) {
#if defined(__NVCC__)
  return load_global<Chunk>(address);
#else
  // Volatile, or clang would split it into words.
  using Words = u32 __attribute__((vector_size(16), may_alias));
  const Words words = *static_cast<const volatile Words*>(address);
  return {{words[0], words[1], words[2], words[3]}};
#endif
}

}  // namespace anywarp::simt
