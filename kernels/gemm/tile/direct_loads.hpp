#pragma once

// For the kernels whose weights go from global memory straight to the lanes.

#include "kernels/gemm/problem.hpp"

namespace anywarp::gemm::tiled {

/// Null if they can load these.
inline const char* direct_loads_decline(const Operands& op) {
  for (const Tensor* all : {&op.w, &op.scale, &op.zero}) {
    for (int axis = greater(all->rank() - 2, 0); axis < all->rank(); ++axis) {
      if (all->stride(axis) < 0 || all->stride(axis) >= 1 << 30) return "it needs strides from 0 to 2^30";
    }
  }
  return op.k() > 0 && op.k() * bits_of(op.format) % 128 == 0 && rows_aligned(op.x, 16) && rows_aligned(op.w, 16)
             ? nullptr
             : "it needs rows that start and end on 16 bytes";
}

/// Pitches within a matrix then fit 32 bits, which saves most of an address's instructions.
AW_DEVICE std::uint64_t wide_product(u32 index, i64 pitch) { return std::uint64_t{index} * static_cast<u32>(pitch); }

}  // namespace anywarp::gemm::tiled
