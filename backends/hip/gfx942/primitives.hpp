#pragma once

// gfx942 multiplies fp8 itself, but reads it as e4m3fnuz, in which an e4m3fn byte has half its value.

#include "backends/hip/cdna.hpp"

namespace anywarp::tile {

template <>
struct Operand<Fp8> {
  u32 word[2];
};

using Fp8Unit = Fp8;
inline constexpr float fp8_product_scale = 4;

AW_DEVICE Operand<Fp8Unit> operand_from_fp8(u32 low, u32 high, bool is_fnuz) {
  // A mask, since the compiler would turn a choice into branches between the products.
  const u32 kept = 0U - static_cast<u32>(is_fnuz);
  return {{(low & kept) | (fp8_as_fnuz(low) & ~kept), (high & kept) | (fp8_as_fnuz(high) & ~kept)}};
}

}  // namespace anywarp::tile
