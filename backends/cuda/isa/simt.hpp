#pragma once

#include "backends/gpu/simt.hpp"

namespace anywarp::simt {

AW_DEVICE u32 shuffle(u32 value, int from_lane) { return __shfl_sync(~0U, value, from_lane); }
AW_DEVICE u32 shuffle_xor(u32 value, int mask) { return __shfl_xor_sync(~0U, value, mask); }
AW_DEVICE bool any_lane(bool vote) { return __any_sync(~0U, vote) != 0; }

/// For data that is read once: it bypasses L1, and L2 fetches the sectors that the next load will want.
AW_DEVICE Chunk load_streaming(const void* address) {
  Chunk chunk;
#if __CUDA_ARCH__ >= 800
  asm volatile("ld.global.nc.L1::no_allocate.L2::256B.v4.u32 {%0, %1, %2, %3}, [%4];"
#elif __CUDA_ARCH__ >= 750
  asm volatile("ld.global.nc.L1::no_allocate.L2::128B.v4.u32 {%0, %1, %2, %3}, [%4];"
#else
  asm volatile("ld.global.nc.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
#endif
               : "=r"(chunk.word[0]), "=r"(chunk.word[1]), "=r"(chunk.word[2]), "=r"(chunk.word[3])
               : "l"(address));
  return chunk;
}

}  // namespace anywarp::simt
