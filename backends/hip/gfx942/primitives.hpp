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

/// Mends the bytes that are not simply halved: -0 (0x80) is fnuz's NaN, and NaN (0x7f, 0xff) would be ±240.
AW_DEVICE u32 fp8_as_fnuz(u32 word) {
  const u32 magnitudes = word & 0x7f7f7f7fU;
  const u32 nans = (magnitudes + 0x01010101U) & 0x80808080U;
  const u32 signs_of_nonzero = word & (magnitudes + 0x7f7f7f7fU) & 0x80808080U;
  return (magnitudes + (nans >> 7)) | signs_of_nonzero;
}

AW_DEVICE Operand<Fp8Unit> operand_from_fp8(u32 low, u32 high) { return {{fp8_as_fnuz(low), fp8_as_fnuz(high)}}; }

}  // namespace anywarp::tile
