#pragma once

// Primitives of gfx906, which has no matrix unit: dot products of f16 pairs, and FMAs for bf16.

#include "backends/hip/vector_unit.hpp"

namespace anywarp::tile {

using Fp8Unit = F16;
inline constexpr float fp8_product_scale = 1;

AW_DEVICE Operand<Fp8Unit> operand_from_fp8(u32 low, u32 high, bool /*is_fnuz*/) { return f16_from_fp8(low, high); }

template <class T>
AW_DEVICE void add_dot(float& sum, const Operand<T>& a, const Operand<T>& b) {
  AW_UNROLL
  for (int w = 0; w < 4; ++w) {
    if constexpr (std::is_same_v<T, F16>) {
      sum = gcn::dot2_f16(a.word[w], b.word[w], sum);
    } else {
      AW_UNROLL
      for (int i = 0; i < 2; ++i) sum += element<T>({{a.word[w]}}, i) * element<T>({{b.word[w]}}, i);
    }
  }
  sum = simt::in_vgpr(sum);  // Or clang would sink these past the wait for the next loads.
}

template <class T>
AW_DEVICE Operand<T> operand_from_lanes(float own, int first_lane) {
  const u32 pair = narrow_pair<T>(own, bit_cast<float>(exchange_xor<1>(bit_cast<u32>(own))));
  Operand<T> operand;
  AW_UNROLL
  for (int w = 0; w < 4; ++w) operand.word[w] = simt::shuffle(pair, first_lane + 2 * w);
  return operand;
}

}  // namespace anywarp::tile

#include "backends/tile/lane_atoms.hpp"
