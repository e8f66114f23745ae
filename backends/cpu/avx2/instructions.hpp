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

/// The sign fills f16's top two bits. Only NaN carries into the second, which becomes whether it did.
template <class Halves>
AW_INLINE Halves fp8_as_f16(Halves codes) {
  return (codes << 7) ^ (((codes << 7) + 0x80) & 0x4000);
}
AW_INLINE Floats load_small_fp8(const void* address) {
  return _mm256_cvtph_ps(__m128i(fp8_as_f16(__v8hu(_mm_cvtepi8_epi16(load_64(address))))));
}
AW_INLINE Floats small_fp8_values(const char* pair, int j) {
  const auto halves = __m256i(fp8_as_f16(__v16hu(_mm256_cvtepi8_epi16(load_128(pair)))));
  return _mm256_cvtph_ps(j == 0 ? _mm256_castsi256_si128(halves) : _mm256_extracti128_si256(halves, 1));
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

AW_INLINE Ints saturated_bytes(const Ints (&values)[4]) {
  return Ints(_mm256_packs_epi16(_mm256_packs_epi32(__m256i(values[0]), __m256i(values[1])),
                                 _mm256_packs_epi32(__m256i(values[2]), __m256i(values[3]))));
}
AW_INLINE Ints in_order(Ints bytes) {
  return Ints(_mm256_permutevar8x32_epi32(__m256i(bytes), _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
}

AW_INLINE Ints load_bytes(const void* address, int count) {
  Ints bytes{};
  std::memcpy(&bytes, address, count);
  return bytes;
}
AW_INLINE void store_bytes(void* address, Ints bytes, int count) { std::memcpy(address, &bytes, count); }

AW_INLINE Floats spread(const float* values, Ints indices) {
  return _mm256_permutevar_ps(Floats(_mm256_broadcastsi128_si256(load_128(values))), __m256i(indices));
}
AW_INLINE Floats maximum(Floats a, Floats b) { return _mm256_max_ps(b, a); }
AW_INLINE Floats minimum(Floats a, Floats b) { return _mm256_min_ps(b, a); }
AW_INLINE bool any_above(Floats values, Floats limits) { return _mm256_movemask_ps(Floats(values > limits)) != 0; }
AW_INLINE bool any_set(Ints mask) { return _mm256_movemask_epi8(__m256i(mask)) != 0; }
AW_INLINE bool any_byte_below(Ints bytes, std::int8_t limit) {
  return any_set(Ints(_mm256_cmpgt_epi8(_mm256_set1_epi8(limit), __m256i(bytes))));
}

AW_INLINE Ints look_up(const u8 (&table)[16], Ints indices) {
  return Ints(_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(load_128(table)), __m256i(indices)));
}
AW_INLINE Ints dot_bytes(const Ints (&small)[2], const Ints (&bytes)[2], short factor) {
  const __m256i pairs = _mm256_add_epi16(_mm256_maddubs_epi16(__m256i(small[0]), __m256i(bytes[0])),
                                         _mm256_maddubs_epi16(__m256i(small[1]), __m256i(bytes[1])));
  return Ints(_mm256_madd_epi16(pairs, _mm256_set1_epi16(factor)));
}
AW_INLINE Ints dot_shorts(Ints bytes, const Ints (&shorts)[2]) {
  const __m256i even = _mm256_maddubs_epi16(_mm256_set1_epi16(1), __m256i(bytes));
  return Ints(_mm256_madd_epi16(even, __m256i(shorts[0]))) +
         Ints(_mm256_madd_epi16(_mm256_srai_epi16(__m256i(bytes), 8), __m256i(shorts[1])));
}

/// The bytes of j's parity start as bf16s, two to a lane.
AW_INLINE Floats tiny_fp8_values(Ints words, int j) {
  const __m256i pairs =
      j % 2 == 0 ? _mm256_maddubs_epi16(_mm256_set1_epi16(16), __m256i(words)) : _mm256_srai_epi16(__m256i(words), 4);
  return Floats(Ints(j < 2 ? _mm256_slli_epi32(pairs, 16) : pairs) & ~0x780fffff);
}

// Nibbles become bf16s, 32 at a time. The calls for one vector of words share most of their instructions.

/// Of nibble j's parity, a byte each, in the order that brings each back to its own lane below.
AW_INLINE __m256i nibble_bytes(Ints words, int j) {
  const __m128i order = _mm_setr_epi8(0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15);
  const auto bytes = Ints(_mm256_shuffle_epi8(__m256i(words), _mm256_broadcastsi128_si256(order)));
  return __m256i(bytes >> 4 * (j % 2) & 0x0f0f0f0f);
}
AW_INLINE Floats from_bf16_bytes(__m256i low, __m256i high, int j) {
  const __m256i pairs = j < 4 ? _mm256_unpacklo_epi8(low, high) : _mm256_unpackhi_epi8(low, high);
  return j / 2 % 2 == 0 ? Floats(_mm256_slli_epi32(pairs, 16)) : Floats(Ints(pairs) & ~0xffff);
}

inline constexpr float nibble_bias = 128;
AW_INLINE Floats biased_nibbles(Ints words, int j) {
  return from_bf16_bytes(nibble_bytes(words, j), _mm256_set1_epi8(0x43), j);
}
AW_INLINE Floats fp4_values(Ints words, int j) {
  constexpr __v16qu low{0, 0, 0x80, 0xc0, 0, 0x40, 0x80, 0xc0, 0, 0, 0x80, 0xc0, 0, 0x40, 0x80, 0xc0};
  constexpr __v16qu high{0, 0x3f, 0x3f, 0x3f, 0x40, 0x40, 0x40, 0x40, 0x80, 0xbf, 0xbf, 0xbf, 0xc0, 0xc0, 0xc0, 0xc0};
  const __m256i codes = nibble_bytes(words, j);
  return from_bf16_bytes(_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(__m128i(low)), codes),
                         _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(__m128i(high)), codes), j);
}

}  // namespace avx2
}  // namespace anywarp::cpu
AW_END_ISA
