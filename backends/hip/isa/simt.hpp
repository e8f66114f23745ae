#pragma once

#include "backends/gpu/simt.hpp"

namespace anywarp::simt {

AW_DEVICE u32 shuffle(u32 value, int from_lane) {
  return __builtin_amdgcn_ds_bpermute(4 * from_lane, static_cast<int>(value));
}
AW_DEVICE u32 shuffle_xor(u32 value, int mask) { return shuffle(value, (thread_index() & (ANYWARP_LANES - 1)) ^ mask); }
AW_DEVICE bool any_lane(bool vote) {
#if ANYWARP_LANES == 32
  return __builtin_amdgcn_ballot_w32(vote) != 0;
#else
  constexpr int not_equal = 33;
  return __builtin_amdgcn_uicmp(vote ? 1 : 0, 0, not_equal) != 0;
#endif
}

/// For data that is read once. A plain load: a wave takes half of a 128-byte line at a time, and a non-temporal
/// one could evict the line before its other half is read.
AW_DEVICE Chunk load_streaming(const void* address) { return load_global<Chunk>(address); }

}  // namespace anywarp::simt
