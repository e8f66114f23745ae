#pragma once

// For a tile kernel that does more than prefetch before PDL's wait. Without PDL, these do nothing.

#include "isa/simt.hpp"

namespace anywarp::tile {

/// A kernel that takes these calls `let_next_kernel_start` and `wait_for_earlier_kernels` itself, in every thread.
template <class Arguments>
struct StartsEarly : Arguments {};

template <class Kernel, class Arguments>
AW_DEVICE void follow_earlier_kernels(const StartsEarly<Arguments>& /*arguments*/) {}

#if defined(ANYWARP_OVERLAPS_LAUNCHES) && defined(__CUDACC__)
using sm90::let_next_kernel_start;
using sm90::prefetch_line;
using sm90::wait_for_earlier_kernels;

/// Into the L2, for one use. Both arguments are multiples of 16.
AW_DEVICE void prefetch_bytes(const void* address, int bytes) {
  asm volatile(
      "{ .reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy;"
      " cp.async.bulk.prefetch.L2.global.L2::cache_hint [%0], %1, policy; }" ::"l"(address),
      "r"(bytes));
}

/// As `load_streaming`, and it leaves the L2 first. A model's code and small tensors then stay there between layers.
AW_DEVICE Chunk load_for_one_use(const void* address) {
  std::uint64_t policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  Chunk chunk;
  asm volatile("ld.global.nc.L1::no_allocate.L2::cache_hint.L2::256B.v4.u32 {%0, %1, %2, %3}, [%4], %5;"
               : "=r"(chunk.word[0]), "=r"(chunk.word[1]), "=r"(chunk.word[2]), "=r"(chunk.word[3])
               : "l"(address), "l"(policy));
  return chunk;
}
#else
AW_DEVICE void let_next_kernel_start() {}
AW_DEVICE void wait_for_earlier_kernels() {}
AW_DEVICE void prefetch_line(const void* /*address*/) {}
AW_DEVICE void prefetch_bytes(const void* /*address*/, int /*bytes*/) {}
AW_DEVICE Chunk load_for_one_use(const void* address) { return simt::load_streaming(address); }
#endif

/// As `load_streaming`, but the L2 fetches only the chunk's own line. That is up to 10% faster where the next line's
/// load is a microsecond away.
AW_DEVICE Chunk load_from_line(const void* address) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  Chunk chunk;
  asm volatile("ld.global.nc.L1::no_allocate.L2::128B.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(chunk.word[0]), "=r"(chunk.word[1]), "=r"(chunk.word[2]), "=r"(chunk.word[3])
               : "l"(address));
  return chunk;
#else
  return simt::load_streaming(address);
#endif
}

}  // namespace anywarp::tile
