#pragma once

// gfx90a has no fp8 MFMA, so fp8 is widened to f16 in registers.

#include "backends/hip/cdna.hpp"

namespace anywarp::tile {

using Fp8Unit = F16;
inline constexpr float fp8_product_scale = 1;

AW_DEVICE Operand<Fp8Unit> operand_from_fp8(u32 low, u32 high, bool /*is_fnuz*/) { return f16_from_fp8(low, high); }

}  // namespace anywarp::tile
