#pragma once

// fp8 as halves, which hold every value of it exactly.

#include "backends/numeric.hpp"

namespace anywarp {

/// The two low bytes of a word as f16 values, which `fp8_pair_factor` makes right.
AW_SHARED_CODE u32 fp8_pair_as_f16(u32 word, bool is_fnuz) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 890
  if (!is_fnuz) {
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(word) : "h"(static_cast<u16>(word)));
    return word;
  }
#endif
  const u32 spread = (word & 0xffU) << 8 | (word & 0xff00U) << 16;
  const u32 magnitudes = spread & 0x7f007f00U;
  // e4m3fn's NaN has all seven low bits set, and e4m3fnuz's only the sign.
  const u32 nans = (is_fnuz ? spread & ~(magnitudes + 0x7f007f00U) : magnitudes + 0x01000100U) & 0x80008000U;
  return (spread & 0x80008000U) | magnitudes >> 1 | (nans - (nans >> 15));
}

AW_SHARED_CODE float fp8_pair_factor(bool is_fnuz) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 890
  return is_fnuz ? 128 : 1;
#else
  return is_fnuz ? 128 : 256;
#endif
}

/// Two floats that bf16 holds exactly.
AW_SHARED_CODE u32 high_halves(float low, float high) {
#if defined(__CUDA_ARCH__)
  return __byte_perm(bit_cast<u32>(low), bit_cast<u32>(high), 0x7632);  // ptxas would take two instructions.
#else
  return bit_cast<u32>(low) >> 16 | (bit_cast<u32>(high) & 0xffff0000U);
#endif
}

/// Eight bytes of e4m3fn or e4m3fnuz as halves of type T, in the same order.
template <class T>
AW_SHARED_CODE Chunk halves_of_fp8(std::uint64_t bytes, bool is_fnuz) {
  const auto convert = [&](bool fnuz) {
    Chunk halves;
    AW_UNROLL
    for (int w = 0; w < 4; ++w) {
      const Chunk pair{{fp8_pair_as_f16(static_cast<u32>(bytes >> 16 * w), fnuz)}};
      const float low = element<F16>(pair, 0) * fp8_pair_factor(fnuz);
      const float high = element<F16>(pair, 1) * fp8_pair_factor(fnuz);
      halves.word[w] = !std::is_same_v<T, F16>      ? high_halves(low, high)
                       : fp8_pair_factor(fnuz) == 1 ? pair.word[0]
                                                    : narrow_pair<F16>(low, high);
    }
    return halves;
  };
  return is_fnuz ? convert(true) : convert(false);
}

}  // namespace anywarp
