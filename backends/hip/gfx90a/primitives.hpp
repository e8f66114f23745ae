#pragma once

// gfx90a has no fp8 MFMA, so fp8 is widened to f16 in registers.

#include "backends/hip/cdna.hpp"

namespace anywarp::tile {

using Fp8Unit = F16;
inline constexpr float fp8_product_scale = 1;

// The shifted values include f16 subnormals, which this chip's MFMA would flush; its vector unit does not.
AW_DEVICE Operand<Fp8Unit> operand_from_fp8(u32 low, u32 high, bool /*is_fnuz*/) {
  Chunk halves = fp8_as_small_f16(low, high);
  AW_UNROLL
  for (u32& pair : halves.word) pair = gcn::pk_mul_f16(pair, 0x5c005c00U);  // 256
  return operand_from_halves<F16>(halves);
}

}  // namespace anywarp::tile
