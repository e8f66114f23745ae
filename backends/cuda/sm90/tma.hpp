#pragma once

// Copies by Hopper's copy engine. One thread issues each.

#include "backends/cuda/sm90/barrier.hpp"
#include "backends/cuda/sm90/tensor_map.hpp"

namespace anywarp::sm90 {

/// How soon the L2 may evict what is read or written.
struct CachePolicy {
  std::uint64_t bits;

  static AW_DEVICE CachePolicy of(bool used_once) {
    CachePolicy policy;
    if (used_once) {
      asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy.bits));
    } else {
      asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(policy.bits));
    }
    return policy;
  }
};

AW_DEVICE void store_word(void* address, u32 word, CachePolicy policy) {
  asm volatile("st.global.L2::cache_hint.b32 [%0], %1, %2;" ::"l"(address), "r"(word), "l"(policy.bits) : "memory");
}

/// Copies the box whose first element is (row, col) to `offset`, a multiple of 1024, and signals `filled`.
AW_DEVICE void load_box(int offset, const CUtensorMap& map, int row, int col, Barrier filled, CachePolicy policy) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(ptx::shared_address(offset)),
      "l"(&map), "r"(col), "r"(row), "r"(filled.address), "l"(policy.bits)
      : "memory");
}

/// Brings that box into the L2 only.
AW_DEVICE void prefetch_box(const CUtensorMap& map, int row, int col, CachePolicy policy) {
  asm volatile("cp.async.bulk.prefetch.tensor.2d.L2.global.L2::cache_hint [%0, {%1, %2}], %3;" ::"l"(&map), "r"(col), "r"(row),
               "l"(policy.bits));
}

AW_DEVICE void prefetch_map(const CUtensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map)); }

/// Where chunk `chunk` of row `row` lies within a box.
AW_DEVICE int box_offset(int row, int chunk) { return row * box_row_bytes + 16 * (chunk ^ (row & 7)); }

}  // namespace anywarp::sm90
