#pragma once

// gfx90a has no fp8 MFMA, so fp8 is widened to f16 in registers.

#include "backends/hip/cdna.hpp"

namespace anywarp::tile {

using Fp8Unit = F16;
inline constexpr float fp8_product_scale = 1;

// The shifted values include f16 subnormals, which this chip's MFMA would flush; its vector unit does not.
AW_DEVICE u32 fp8_pair(u32 word) { return gcn::pk_mul_f16(fp8_pair_as_small_f16(word), 0x5c005c00U); }  // 256

AW_DEVICE Operand<Fp8Unit> operand_from_fp8(u32 low, u32 high, bool /*is_fnuz*/) {
  return {{fp8_pair(low << 8), fp8_pair(low), fp8_pair(high << 8), fp8_pair(high)}};
}

}  // namespace anywarp::tile
