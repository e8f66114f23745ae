#pragma once

#include "isa/simt.hpp"

namespace anywarp::tile {

/// In global memory. Left to itself, the compiler rearranges such sums into four or five instructions for each address.
AW_DEVICE const char* advanced(const char* base, u32 index, u32 pitch) {
#if defined(__CUDA_ARCH__)
  asm("mad.wide.u32 %0, %1, %2, %0;" : "+l"(base) : "r"(index), "r"(pitch));
  __builtin_assume(__isGlobal(base));
  return base;
#else
  return base + std::uint64_t{index} * pitch;
#endif
}

}  // namespace anywarp::tile
