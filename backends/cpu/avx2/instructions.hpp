#pragma once

// What the compilers' vector types cannot say, in AVX2. docs/architecture.md has the interface.

#include <immintrin.h>

#include <cstring>

#include "backends/cpu/isa.hpp"
#include "backends/numeric.hpp"

#define AW_ISA avx2
#define AW_BEGIN_ISA AW_BEGIN_TARGET("avx2,fma,f16c,bmi2")

AW_BEGIN_ISA
namespace anywarp::cpu {
inline namespace avx2 {

inline constexpr int lanes = 8, registers = 16;
using Floats = float __attribute__((vector_size(32)));
using Ints = int __attribute__((vector_size(32)));

AW_INLINE __m128i load_64(const void* address) { return _mm_loadl_epi64(static_cast<const __m128i*>(address)); }
AW_INLINE __m128i load_128(const void* address) { return _mm_loadu_si128(static_cast<const __m128i*>(address)); }

AW_INLINE Ints load_i8(const void* address) { return Ints(_mm256_cvtepi8_epi32(load_64(address))); }
AW_INLINE Ints load_u8(const void* address) { return Ints(_mm256_cvtepu8_epi32(load_64(address))); }
AW_INLINE Ints load_u16(const void* address) { return Ints(_mm256_cvtepu16_epi32(load_128(address))); }
AW_INLINE Floats load_f16(const void* address) { return _mm256_cvtph_ps(load_128(address)); }

AW_INLINE Floats load_small_fp8(const void* address) {
  // The sign fills f16's top two bits. Only NaN carries into the second, which becomes whether it did.
  const __m128i bits = _mm_slli_epi16(_mm_cvtepi8_epi16(load_64(address)), 7);
  return _mm256_cvtph_ps(bits ^ (_mm_add_epi16(bits, _mm_set1_epi16(0x80)) & _mm_set1_epi16(0x4000)));
}

AW_INLINE __m128i packed_u16(Ints values) {
  return _mm_packus_epi32(_mm256_castsi256_si128(__m256i(values)), _mm256_extracti128_si256(__m256i(values), 1));
}
AW_INLINE void store_u8(void* address, Ints values) {
  const __m128i halves = packed_u16(values & 0xff);
  _mm_storel_epi64(static_cast<__m128i*>(address), _mm_packus_epi16(halves, halves));
}
AW_INLINE void store_u16(void* address, Ints values) {
  _mm_storeu_si128(static_cast<__m128i*>(address), packed_u16(values & 0xffff));
}
AW_INLINE void store_f16(void* address, Floats values) {
  _mm_storeu_si128(static_cast<__m128i*>(address), _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
}

AW_INLINE Ints load_bytes(const void* address, int count) {
  Ints bytes{};
  std::memcpy(&bytes, address, count);
  return bytes;
}
AW_INLINE void store_bytes(void* address, Ints bytes, int count) { std::memcpy(address, &bytes, count); }

AW_INLINE Floats permute(Floats values, Ints indices) { return _mm256_permutevar8x32_ps(values, __m256i(indices)); }
AW_INLINE Floats maximum(Floats a, Floats b) { return _mm256_max_ps(b, a); }
AW_INLINE Floats minimum(Floats a, Floats b) { return _mm256_min_ps(b, a); }
AW_INLINE bool any_above(Floats values, Floats limits) { return _mm256_movemask_ps(Floats(values > limits)) != 0; }

AW_INLINE Floats int4_values(Ints codes) { return __builtin_convertvector(codes & 15, Floats) - 8; }
AW_INLINE Floats fp4_values(Ints codes) {
  // The code moves up to bring its sign, and the table's entries cancel the three bits that come with it.
  constexpr Ints magnitudes{0, 0x3f000000, 0x3f800000, 0x3fc00000, 0x40000000, 0x40400000, 0x40800000, 0x40c00000};
  const Ints table = magnitudes ^ Ints { 0, 1, 2, 3, 4, 5, 6, 7 } << 28;
  return Floats(Ints(permute(Floats(table), codes)) ^ Ints(_mm256_slli_epi32(__m256i(codes), 28)));
}

}  // namespace avx2
}  // namespace anywarp::cpu
AW_END_ISA
