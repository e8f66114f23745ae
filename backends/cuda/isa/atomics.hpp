#pragma once

// Words of global memory that several blocks share.

#include "isa/simt.hpp"

namespace anywarp::sm90 {

/// Returns what the word held, and sets it to `desired` if that was `expected`.
AW_DEVICE std::uint64_t exchange_if(void* word, std::uint64_t expected, std::uint64_t desired) {
  return atomicCAS(static_cast<unsigned long long*>(word), expected, desired);
}

/// Returns what the word held. It orders the accesses before and after it, for the whole device.
AW_DEVICE std::uint64_t count_up(void* word, std::uint64_t amount) {
  std::uint64_t before;
  asm volatile("atom.acq_rel.gpu.global.add.u64 %0, [%1], %2;" : "=l"(before) : "l"(word), "l"(amount) : "memory");
  return before;
}

/// Returns what the word held, and adds 1. After `count` calls it is 0 again. It orders nothing.
AW_DEVICE int take_ticket(void* word, int count) {
  return static_cast<int>(atomicInc(static_cast<u32*>(word), count - 1));
}

}  // namespace anywarp::sm90
