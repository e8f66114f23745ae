#pragma once

// fp8 against bf16, on the processors that look bytes up in 128 entries and have a bf16 dot product: Zen 4, Sapphire
// Rapids and later. Only functions between AW_BEGIN_BF16_DOTS and AW_END_ISA may use it.

#include "backends/cpu/vectors.hpp"

#define AW_BEGIN_BF16_DOTS AW_BEGIN_TARGET("avx512bf16,avx512vbmi," AW_FEATURES)

namespace anywarp::cpu {
inline namespace avx512 {

inline bool has_bf16_dots() { return __builtin_cpu_supports("avx512bf16") && __builtin_cpu_supports("avx512vbmi"); }

/// Each magnitude of e4m3fn over 256, as a bf16's low and high byte.
struct alignas(64) Fp8Bytes {
  u8 low[128], high[128];

  Fp8Bytes() {
    for (int code = 0; code < 128; ++code) {
      const u16 bits = narrow<BF16>(to_float(Fp8{static_cast<u8>(code)}) / 256).bits & 0x7fff;
      low[code] = static_cast<u8>(bits);
      high[code] = static_cast<u8>(bits >> 8);
    }
  }
};

}  // namespace avx512
}  // namespace anywarp::cpu

AW_BEGIN_BF16_DOTS
namespace anywarp::cpu {
inline namespace avx512 {

/// Adds the products of 64 codes over 256. `x[0]` meets the first eight of each 16, and `x[1]` the others. It flushes
/// subnormals.
AW_INLINE Floats add_fp8_dots(Floats sums, const Fp8Bytes& table, Ints codes, const Ints* x) {
  const auto look_up = [&](const u8* bytes) AW_INLINED {
    return _mm512_permutex2var_epi8(_mm512_load_si512(bytes), __m512i(codes), _mm512_load_si512(bytes + 64));
  };
  const __m512i low = look_up(table.low), high = look_up(table.high) | __m512i(codes & ~0x7f7f7f7f);
  sums = _mm512_dpbf16_ps(sums, __m512bh(_mm512_unpacklo_epi8(low, high)), __m512bh(x[0]));
  return _mm512_dpbf16_ps(sums, __m512bh(_mm512_unpackhi_epi8(low, high)), __m512bh(x[1]));
}

}  // namespace avx512
}  // namespace anywarp::cpu
AW_END_ISA
