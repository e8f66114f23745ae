#pragma once

// Stands in for backends/hip/isa/gcn.hpp. tests/gpu/amd_instructions.cu holds MFMA and WMMA to AMD's tables.

#include "isa/simt.hpp"

namespace anywarp::gcn {

u32 perm(u32 high, u32 low, u32 selector);
u32 pk_add_f16(u32 a, u32 b);
u32 pk_mul_f16(u32 a, u32 b);
u32 pk_fma_f16(u32 a, u32 b, u32 c);

template <int control>
u32 dpp(u32 value) {
  constexpr bool quad_permute = control < 0x100;
  constexpr bool rotate_right = control > 0x120 && control < 0x130;
  static_assert(quad_permute || rotate_right || control == 0x141, "this control is not emulated");
  const int lane = simt::thread_index() % 16;
  const int from = quad_permute   ? (lane & ~3) + (control >> (lane % 4 * 2) & 3)
                   : rotate_right ? (lane - control) & 15
                                  : lane ^ 7;
  return simt::shuffle_xor(value, lane ^ from);
}

inline u32 other_row(u32 value) { return simt::shuffle_xor(value, 16); }

float dot2_f16(u32 a, u32 b, float c);
template <class T, int words>
void wmma(float (&c)[8], const u32 (&a)[words], const u32 (&b)[words]);
template <class T, int registers>
void mfma(float (&c)[registers], const u32 (&a)[2], const u32 (&b)[2]);

}  // namespace anywarp::gcn
