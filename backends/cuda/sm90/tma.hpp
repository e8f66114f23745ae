#pragma once

// Copies by Hopper's copy engine. One thread issues each.

#include "backends/cuda/sm90/barrier.hpp"
#include "backends/cuda/sm90/tensor_map.hpp"

namespace anywarp::sm90 {

/// How soon the L2 may evict what a copy reads.
struct CachePolicy {
  std::uint64_t bits;

  static AW_DEVICE CachePolicy of(bool read_once) {
    CachePolicy policy;
    if (read_once) {
      asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy.bits));
    } else {
      asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(policy.bits));
    }
    return policy;
  }
};

/// Copies the box whose first element is (row, col) to `offset`, a multiple of 1024, and signals `filled`.
AW_DEVICE void load_box(int offset, const CUtensorMap& map, int row, int col, Barrier filled, CachePolicy policy) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(ptx::shared_address(offset)),
      "l"(&map), "r"(col), "r"(row), "r"(filled.address), "l"(policy.bits)
      : "memory");
}

/// Where chunk `chunk` of row `row` lies within a box.
AW_DEVICE int box_offset(int row, int chunk) { return row * box_row_bytes + 16 * (chunk ^ (row & 7)); }

}  // namespace anywarp::sm90
