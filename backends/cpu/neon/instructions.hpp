#pragma once

// What the compilers' vector types cannot say, in NEON. docs/architecture.md has the interface.

#include <arm_neon.h>

#include <cstring>

#include "backends/cpu/isa.hpp"
#include "backends/numeric.hpp"

// Every aarch64 processor has it.
#define AW_ISA neon
#define AW_BEGIN_ISA
#undef AW_END_ISA
#define AW_END_ISA

namespace anywarp::cpu {
inline namespace neon {

inline constexpr int lanes = 4, registers = 32;
using Floats = float __attribute__((vector_size(16)));
using Ints = int __attribute__((vector_size(16)));

AW_INLINE uint8x8_t load_32(const void* address) {
  u32 word = 0;
  std::memcpy(&word, address, 4);
  return vreinterpret_u8_u32(vdup_n_u32(word));
}
AW_INLINE int16x4_t load_i8_as_i16(const void* address) {
  return vget_low_s16(vmovl_s8(vreinterpret_s8_u8(load_32(address))));
}

AW_INLINE Ints load_i8(const void* address) { return Ints(vmovl_s16(load_i8_as_i16(address))); }
AW_INLINE Ints load_u8(const void* address) { return Ints(vmovl_u16(vget_low_u16(vmovl_u8(load_32(address))))); }
AW_INLINE Ints load_u16(const void* address) { return Ints(vmovl_u16(vld1_u16(static_cast<const u16*>(address)))); }
AW_INLINE Floats load_f16(const void* address) {
  return Floats(vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(static_cast<const u16*>(address)))));
}

AW_INLINE Floats load_small_fp8(const void* address) {
  // The sign fills f16's top two bits. Only NaN carries into the second, which becomes whether it did.
  const int16x4_t bits = vshl_n_s16(load_i8_as_i16(address), 7);
  return Floats(vcvt_f32_f16(vreinterpret_f16_s16(bits ^ ((bits + 0x80) & 0x4000))));
}

AW_INLINE Floats small_fp8_values(const char* pair, int j) { return load_small_fp8(pair + j * lanes); }

AW_INLINE void store_u8(void* address, Ints values) {
  const uint16x4_t halves = vmovn_u32(uint32x4_t(values));
  const u32 word = vget_lane_u32(vreinterpret_u32_u8(vmovn_u16(vcombine_u16(halves, halves))), 0);
  std::memcpy(address, &word, 4);
}
AW_INLINE void store_u16(void* address, Ints values) {
  vst1_u16(static_cast<u16*>(address), vmovn_u32(uint32x4_t(values)));
}
AW_INLINE void store_f16(void* address, Floats values) {
  vst1_u16(static_cast<u16*>(address), vreinterpret_u16_f16(vcvt_f16_f32(float32x4_t(values))));
}

AW_INLINE Ints saturated_bytes(const Ints (&values)[4]) {
  const int16x8_t low = vqmovn_high_s32(vqmovn_s32(int32x4_t(values[0])), int32x4_t(values[1]));
  const int16x8_t high = vqmovn_high_s32(vqmovn_s32(int32x4_t(values[2])), int32x4_t(values[3]));
  return Ints(vqmovn_high_s16(vqmovn_s16(low), high));
}
AW_INLINE Ints in_order(Ints bytes) { return bytes; }

AW_INLINE Ints load_bytes(const void* address, int count) {
  Ints bytes{};
  std::memcpy(&bytes, address, count);
  return bytes;
}
AW_INLINE void store_bytes(void* address, Ints bytes, int count) { std::memcpy(address, &bytes, count); }

AW_INLINE Floats spread(const float* values, Ints indices) {
  return Floats(vqtbl1q_u8(uint8x16_t(vld1q_f32(values)), uint8x16_t(indices * 0x04040404 + 0x03020100)));
}
AW_INLINE Floats maximum(Floats a, Floats b) { return b > a ? b : a; }
AW_INLINE Floats minimum(Floats a, Floats b) { return b < a ? b : a; }
AW_INLINE bool any_above(Floats values, Floats limits) { return vmaxvq_u32(uint32x4_t(values > limits)) != 0; }
AW_INLINE bool any_set(Ints mask) { return vmaxvq_u32(uint32x4_t(mask)) != 0; }
AW_INLINE bool any_byte_below(Ints bytes, std::int8_t limit) { return vminvq_s8(int8x16_t(bytes)) < limit; }

AW_INLINE Ints look_up(const u8 (&table)[16], Ints indices) {
  return Ints(vqtbl1q_u8(vld1q_u8(table), uint8x16_t(indices)));
}
/// Not every aarch64 processor has sdot.
AW_INLINE Ints dot_bytes(const Ints (&small)[2], const Ints (&bytes)[2], short factor) {
  const int8x16_t a[] = {int8x16_t(small[0]), int8x16_t(small[1])}, b[] = {int8x16_t(bytes[0]), int8x16_t(bytes[1])};
  const int16x8_t low = vmlal_s8(vmull_s8(vget_low_s8(a[0]), vget_low_s8(b[0])), vget_low_s8(a[1]), vget_low_s8(b[1]));
  const int16x8_t high = vmlal_high_s8(vmull_high_s8(a[0], b[0]), a[1], b[1]);
  return Ints(vpaddlq_s16(vpaddq_s16(low, high))) * int{factor};
}
AW_INLINE Ints dot_shorts(Ints bytes, const Ints (&shorts)[2]) {
  const int16x8_t even = vshrq_n_s16(vshlq_n_s16(int16x8_t(bytes), 8), 8), odd = vshrq_n_s16(int16x8_t(bytes), 8);
  const int16x8_t b[] = {int16x8_t(shorts[0]), int16x8_t(shorts[1])};
  const int32x4_t low =
      vmlal_s16(vmull_s16(vget_low_s16(even), vget_low_s16(b[0])), vget_low_s16(odd), vget_low_s16(b[1]));
  return Ints(vpaddq_s32(low, vmlal_high_s16(vmull_high_s16(even, b[0]), odd, b[1])));
}

AW_INLINE Floats tiny_fp8_values(Ints words, int j) {
  return Floats(Ints(uint32x4_t(words) << (24 - 8 * j)) >> 4 & ~0x780fffff);
}

inline constexpr float nibble_bias = 0;
AW_INLINE Floats biased_nibbles(Ints words, int j) { return __builtin_convertvector(words >> 4 * j & 15, Floats); }
AW_INLINE Floats fp4_values(Ints words, int j) {
  // A lane's top byte looks up twice its value. Its other bytes look up code 0.
  constexpr int8x16_t doubled{0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};
  return Floats(vcvtq_n_f32_s32(int32x4_t(vqtbl1q_s8(doubled, uint8x16_t((words >> 4 * j & 15) << 24))), 25));
}

}  // namespace neon
}  // namespace anywarp::cpu
