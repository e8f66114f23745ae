#pragma once

// Primitives in FMAs alone. They work at 32 and at 64 lanes. docs/architecture.md has the interface.

#include "backends/tile/register_copies.hpp"

namespace anywarp::tile {

inline constexpr int lanes = ANYWARP_LANES;
AW_DEVICE u32 row_swizzle(u32 row) { return row; }

template <class T>
using Unit = T;

#if defined(__NVCC__)
using VectorChunk = Chunk;  // The proxy's compiler takes no vector types.
#else
/// clang splits a Chunk's load into words, and in a copy it often fails to join them again.
struct __attribute__((may_alias)) VectorChunk {
  u32 __attribute__((vector_size(16))) words;

  AW_DEVICE operator Chunk() const { return {{words[0], words[1], words[2], words[3]}}; }
};
#endif

template <int count>
using Copies = RegisterCopies<count, VectorChunk>;

template <int mask>
AW_DEVICE u32 exchange_xor(u32 value) {
  return simt::shuffle_xor(value, mask);
}

template <class T>
struct Operand {
  float value[8];
};

template <class T>
AW_DEVICE Operand<T> operand_from_halves(const Chunk& chunk) {
  Operand<T> operand;
  AW_UNROLL
  for (int k = 0; k < 8; ++k) operand.value[k] = element<T>(chunk, k);
  return operand;
}

template <class T>
AW_DEVICE Operand<T> operand_from_int8(u32 low, u32 high) {
  Operand<T> operand;
  int8_to_floats(low, operand.value);
  int8_to_floats(high, operand.value + 4);
  return operand;
}

template <class T>
using CodeHalf = F16;

AW_DEVICE u32 pick_bytes(u32 low, u32 high, u32 selector) {
  u32 picked = 0;
  AW_UNROLL
  for (int i = 0; i < 4; ++i) {
    const u32 index = selector >> 4 * i;
    if ((index & 8) == 0) picked |= (((index & 4) != 0 ? high : low) >> 8 * (index & 3) & 0xffU) << 8 * i;
  }
  return picked;
}
AW_DEVICE u32 both_halves(u32 pair, int half) { return pick_bytes(pair, 0, half == 0 ? 0x1010 : 0x3232); }

template <class T, bool scales>
AW_DEVICE Operand<T> operand_from_codes(const Chunk& pairs, u32 lift, u32 bias, u32 scale) {
  const auto value_of = [](u32 pair, int k) { return element<F16>({{pair}}, k % 2); };
  const float factor = scales ? value_of(scale, 0) : 1;
  Operand<T> operand;
  AW_UNROLL
  for (int k = 0; k < 8; ++k)
    operand.value[k] = element<F16>(pairs, k) * (value_of(lift, k) * factor) + value_of(bias, 0) * factor;
  return operand;
}

using Fp8Unit = Fp8;
inline constexpr float fp8_product_scale = 0x1p16F;

AW_DEVICE Operand<Fp8Unit> operand_from_fp8(u32 low, u32 high, bool /*is_fnuz*/) {
  const Chunk halves = fp8_as_small_f16(low, high);
  Operand<Fp8Unit> operand;
  AW_UNROLL
  for (int k = 0; k < 8; ++k) operand.value[k] = element<F16>(halves, k);
  return operand;
}

template <class T>
AW_DEVICE void add_dot(float& sum, const Operand<T>& a, const Operand<T>& b) {
  AW_UNROLL
  for (int k = 0; k < 8; ++k) sum += a.value[k] * b.value[k];
}

template <class T>
AW_DEVICE Operand<T> operand_from_lanes(float own, int first_lane) {
  Operand<T> operand;
  AW_UNROLL
  for (int k = 0; k < 8; ++k) operand.value[k] = bit_cast<float>(simt::shuffle(bit_cast<u32>(own), first_lane + k));
  return operand;
}

}  // namespace anywarp::tile

#include "backends/tile/lane_atoms.hpp"
