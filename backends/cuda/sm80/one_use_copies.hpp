#pragma once

// cp.async of data that is used once, and leaves the L2 first. A model's code and small tensors then stay there.

#include "backends/tile/warp.hpp"

namespace anywarp::tile {

class OneUseCopies {
 public:
  /// By the whole warp. Given a cache hint and an address that is partly uniform, ptxas 13.0 encodes an illegal
  /// instruction. The shuffle leaves it no such part.
  explicit AW_DEVICE OneUseCopies(int offset) : base_(simt::shuffle(ptx::shared_address(offset), lane_index())) {}

  /// 16 bytes, or zeros unless it is `live`, to a constant `offset` from the first.
  AW_DEVICE void start(int offset, const void* address, bool live) const {
#if defined(__CUDACC__)
    std::uint64_t policy;
    asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
    asm volatile("cp.async.cg.shared.global.L2::cache_hint.L2::128B [%0], [%1], 16, %2, %3;" ::"r"(base_ + offset),
                 "l"(address), "r"(live ? 16 : 0), "l"(policy)
                 : "memory");
#else
    ptx::cp_async(static_cast<int>(base_) + offset, address, live);
#endif
  }

 private:
  u32 base_;
};

}  // namespace anywarp::tile
