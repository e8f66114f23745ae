#pragma once

// Quantised values to NVIDIA's packed halves, exactly.

#include <type_traits>

#include <isa/ptx.hpp>  // Quotes would find the one beside this file before the emulator's.
#include "backends/tile/packed_operand.hpp"

namespace anywarp::tile {

/// Signed bytes `2 * pair` and `2 * pair + 1` of a word as two halves. In bf16 they are 64 times too small.
template <class T>
AW_DEVICE u32 int8_pair(u32 word, int pair) {
  // The constant byte goes first: ptxas then keeps it in a register, where it would reload the selector every time.
  const u32 selector = pair == 0 ? 0x0504U : 0x0706U;
  if constexpr (std::is_same_v<T, F16>) {
    // 0x64bb is 1024 + bb, and bb is the value plus 128.
    return ptx::fma_pair<T>(ptx::prmt(0x64U, word ^ 0x80808080U, selector), 0x3c003c00U, 0xe480e480U);
  } else {
    // The byte counts least subnormals, and the largest power of two lifts those to 2^-6.
    return ptx::fma_pair<T>(ptx::prmt(0, word ^ 0x80808080U, selector), 0x7f007f00U, 0xc000c000U);
  }
}

template <class T>
AW_DEVICE Operand<T> operand_from_int8(u32 low, u32 high) {
  return {{int8_pair<T>(low, 0), int8_pair<T>(low, 1), int8_pair<T>(high, 0), int8_pair<T>(high, 1)}};
}

template <class T>
using CodeHalf = T;

AW_DEVICE u32 pick_bytes(u32 low, u32 high, u32 selector) { return ptx::prmt_signed(low, high, selector); }
using ptx::both_halves;

template <class T, bool scales>
AW_DEVICE Operand<T> operand_from_codes(const Chunk& pairs, u32 lift, u32 bias, u32 scale) {
  Operand<T> operand;
  AW_UNROLL
  for (int w = 0; w < 4; ++w) {
    const u32 values = ptx::fma_pair<T>(pairs.word[w], lift, bias);
    operand.word[w] = scales ? ptx::fma_pair<T>(values, scale, 0x80008000U) : values;
  }
  return operand;
}

// A product of two fp8 operands must be multiplied by `fp8_product_scale`. sm_90 and sm_10x assemble the fp8 MMA into
// these same conversions and f16 MMAs, with more registers. The emulator imitates the newest card of a platform.
#if defined(ANYWARP_FP8_MMA) && (!defined(__CUDACC__) || (__CUDA_ARCH__ >= 890 && __CUDA_ARCH__ / 100 != 10 && \
                                                          __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1204))
template <>
struct Operand<Fp8> {
  u32 word[2];
};

using Fp8Unit = Fp8;
inline constexpr float fp8_product_scale = 1;

AW_DEVICE Operand<Fp8Unit> operand_from_fp8(u32 low, u32 high, bool /*is_fnuz*/) { return {{low, high}}; }
#elif defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 890
using Fp8Unit = F16;
inline constexpr float fp8_product_scale = 1;

AW_DEVICE Operand<Fp8Unit> operand_from_fp8(u32 low, u32 high, bool /*is_fnuz*/) {
  return {{ptx::cvt_fp8_pair(low), ptx::cvt_high_fp8_pair(low), ptx::cvt_fp8_pair(high), ptx::cvt_high_fp8_pair(high)}};
}
#else
using Fp8Unit = F16;
inline constexpr float fp8_product_scale = 0x1p16F;

// NVIDIA's units keep subnormals, so the operands can stay small.
AW_DEVICE Operand<Fp8Unit> operand_from_fp8(u32 low, u32 high, bool /*is_fnuz*/) {
  return operand_from_halves<F16>(fp8_as_small_f16(low, high));
}
#endif

}  // namespace anywarp::tile
