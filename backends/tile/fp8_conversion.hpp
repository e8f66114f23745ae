#pragma once

#include "backends/tile/warp.hpp"

namespace anywarp::tile {

// Whether one instruction makes f16 of two e4m3fn values. Ampere's emulator goes without, to check the A100's code.
#if defined(__CUDA_ARCH__) ? __CUDA_ARCH__ >= 890 : defined(ANYWARP_OVERLAPS_LAUNCHES)
inline constexpr bool converts_fp8 = true;

AW_DEVICE Operand<F16> f16_of_fp8(u32 low, u32 high) {
  return {{ptx::cvt_fp8_pair(low), ptx::cvt_high_fp8_pair(low), ptx::cvt_fp8_pair(high), ptx::cvt_high_fp8_pair(high)}};
}
#else
inline constexpr bool converts_fp8 = false;

AW_DEVICE Operand<F16> f16_of_fp8(u32 /*low*/, u32 /*high*/) { return {}; }
#endif

}  // namespace anywarp::tile
