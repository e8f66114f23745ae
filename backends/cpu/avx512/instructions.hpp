#pragma once

// What the compilers' vector types cannot say, in AVX-512. docs/architecture.md has the interface.

#include <immintrin.h>

#include "backends/cpu/isa.hpp"
#include "backends/numeric.hpp"

#define AW_ISA avx512
#define AW_FEATURES "avx512f,avx512bw,avx512dq,avx512vl,avx2,fma,f16c,bmi2"
#define AW_BEGIN_ISA AW_BEGIN_TARGET(AW_FEATURES)
#define AW_MAY_HAVE_BF16_DOTS

AW_BEGIN_ISA
namespace anywarp::cpu {
inline namespace avx512 {

inline constexpr int lanes = 16, registers = 32;
using Floats = float __attribute__((vector_size(64)));
using Ints = int __attribute__((vector_size(64)));

AW_INLINE __m128i load_128(const void* address) { return _mm_loadu_si128(static_cast<const __m128i*>(address)); }
AW_INLINE __m256i load_256(const void* address) { return _mm256_loadu_si256(static_cast<const __m256i*>(address)); }

AW_INLINE Ints load_i8(const void* address) { return Ints(_mm512_cvtepi8_epi32(load_128(address))); }
AW_INLINE Ints load_u8(const void* address) { return Ints(_mm512_cvtepu8_epi32(load_128(address))); }
AW_INLINE Ints load_u16(const void* address) { return Ints(_mm512_cvtepu16_epi32(load_256(address))); }
AW_INLINE Floats load_f16(const void* address) { return _mm512_cvtph_ps(load_256(address)); }

AW_INLINE Floats load_small_fp8(const void* address) {
  // The sign fills f16's top two bits. Only NaN carries into the second, which becomes whether it did.
  const __m256i bits = _mm256_slli_epi16(_mm256_cvtepi8_epi16(load_128(address)), 7);
  const __m256i carried = _mm256_add_epi16(bits, _mm256_set1_epi16(0x80));
  return _mm512_cvtph_ps(_mm256_ternarylogic_epi32(bits, carried, _mm256_set1_epi16(0x4000), 0x78));
}

AW_INLINE Floats small_fp8_values(const char* pair, int j) { return load_small_fp8(pair + j * lanes); }

AW_INLINE void store_u8(void* address, Ints values) {
  _mm_storeu_si128(static_cast<__m128i*>(address), _mm512_cvtepi32_epi8(__m512i(values)));
}
AW_INLINE void store_u16(void* address, Ints values) {
  _mm256_storeu_si256(static_cast<__m256i*>(address), _mm512_cvtepi32_epi16(__m512i(values)));
}
AW_INLINE void store_f16(void* address, Floats values) {
  _mm256_storeu_si256(static_cast<__m256i*>(address), _mm512_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
}

AW_INLINE Ints saturated_bytes(const Ints (&values)[4]) {
  return Ints(_mm512_packs_epi16(_mm512_packs_epi32(__m512i(values[0]), __m512i(values[1])),
                                 _mm512_packs_epi32(__m512i(values[2]), __m512i(values[3]))));
}
AW_INLINE Ints in_order(Ints bytes) {
  constexpr Ints words{0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
  return Ints(_mm512_permutexvar_epi32(__m512i(words), __m512i(bytes)));
}

AW_INLINE Ints load_bytes(const void* address, int count) {
  return Ints(_mm512_maskz_loadu_epi8(_bzhi_u64(~0ULL, count), address));
}
AW_INLINE void store_bytes(void* address, Ints bytes, int count) {
  _mm512_mask_storeu_epi8(address, _bzhi_u64(~0ULL, count), __m512i(bytes));
}

AW_INLINE Floats permute(Floats values, Ints indices) { return _mm512_permutexvar_ps(__m512i(indices), values); }
AW_INLINE Floats spread(const float* values, Ints indices) { return permute(_mm512_loadu_ps(values), indices); }
AW_INLINE Floats maximum(Floats a, Floats b) { return _mm512_max_ps(b, a); }
AW_INLINE Floats minimum(Floats a, Floats b) { return _mm512_min_ps(b, a); }
AW_INLINE bool any_above(Floats values, Floats limits) { return _mm512_cmp_ps_mask(values, limits, _CMP_GT_OQ) != 0; }
AW_INLINE bool any_set(Ints mask) { return _mm512_movepi8_mask(__m512i(mask)) != 0; }
AW_INLINE bool any_byte_below(Ints bytes, std::int8_t limit) {
  return _mm512_cmplt_epi8_mask(__m512i(bytes), _mm512_set1_epi8(limit)) != 0;
}

AW_INLINE Ints look_up(const u8 (&table)[16], Ints indices) {
  return Ints(_mm512_shuffle_epi8(_mm512_broadcast_i32x4(load_128(table)), __m512i(indices)));
}
AW_INLINE Ints dot_bytes(const Ints (&small)[2], const Ints (&bytes)[2], short factor) {
  const __m512i pairs = _mm512_add_epi16(_mm512_maddubs_epi16(__m512i(small[0]), __m512i(bytes[0])),
                                         _mm512_maddubs_epi16(__m512i(small[1]), __m512i(bytes[1])));
  return Ints(_mm512_madd_epi16(pairs, _mm512_set1_epi16(factor)));
}
AW_INLINE Ints dot_shorts(Ints bytes, const Ints (&shorts)[2]) {
  const __m512i even = _mm512_maddubs_epi16(_mm512_set1_epi16(1), __m512i(bytes));
  return Ints(_mm512_madd_epi16(even, __m512i(shorts[0]))) +
         Ints(_mm512_madd_epi16(_mm512_srai_epi16(__m512i(bytes), 8), __m512i(shorts[1])));
}

/// The bytes of j's parity start as bf16s, two to a lane.
AW_INLINE Floats tiny_fp8_values(Ints words, int j) {
  const __m512i pairs =
      j % 2 == 0 ? _mm512_maddubs_epi16(_mm512_set1_epi16(16), __m512i(words)) : _mm512_srai_epi16(__m512i(words), 4);
  return Floats(Ints(j < 2 ? _mm512_slli_epi32(pairs, 16) : pairs) & ~0x780fffff);
}

inline constexpr float nibble_bias = -8;
AW_INLINE Floats biased_nibbles(Ints words, int j) {
  return permute(Floats{-8, -7, -6, -5, -4, -3, -2, -1, 0, 1, 2, 3, 4, 5, 6, 7}, words >> 4 * j);
}
AW_INLINE Floats fp4_values(Ints words, int j) {
  return permute(Floats{0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6}, words >> 4 * j);
}

}  // namespace avx512
}  // namespace anywarp::cpu
AW_END_ISA
