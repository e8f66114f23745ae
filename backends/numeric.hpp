#pragma once

// Storage types and conversions that every tier shares, on the host and on any device.

#include <anywarp/dtype.hpp>
#include <cstdint>
#include <type_traits>

#if defined(__HIP__)
#define AW_SHARED_CODE __attribute__((host, device, always_inline)) inline
#elif defined(__CUDACC__)
#include <cuda_fp16.h>
#define AW_SHARED_CODE __host__ __device__ __forceinline__
#else
#define AW_SHARED_CODE __attribute__((always_inline)) inline
#endif

#if defined(__CUDA_ARCH__) || defined(__HIP_DEVICE_COMPILE__)
#define AW_UNROLL _Pragma("unroll")
#define AW_ROLLED _Pragma("unroll 1")
#define AW_UNROLL_EVERYWHERE AW_UNROLL
#define AW_VECTORISE AW_UNROLL
#else
#define AW_UNROLL
#define AW_ROLLED
#if defined(__CUDACC__) || defined(__clang__)
#define AW_UNROLL_EVERYWHERE
#define AW_VECTORISE
#else
#define AW_UNROLL_EVERYWHERE _Pragma("GCC unroll 16")
// Keeps a short loop from being unrolled before the vectoriser sees it.
#define AW_VECTORISE _Pragma("GCC unroll 4")
#endif
#endif

namespace anywarp {

using u8 = std::uint8_t;
using u16 = std::uint16_t;
using u32 = std::uint32_t;
using i64 = std::int64_t;

struct F16 {
  u16 bits;
};
struct BF16 {
  u16 bits;
};
/// OCP e4m3fn.
struct Fp8 {
  u8 bits;
};

/// gfx942's e4m3fnuz: a bias of 8, no negative zero, and 0x80 for NaN.
struct Fp8Fnuz {
  u8 bits;
};

/// An MX scale: 2^(bits − 127), and 255 is NaN.
struct E8m0 {
  u8 bits;
};

/// 16 bytes: the widest load of every platform.
struct __attribute__((aligned(16), may_alias)) Chunk {
  u32 word[4];
};

struct __attribute__((aligned(8), may_alias)) FloatPair {
  float first, second;
};

template <class To, class From>
AW_SHARED_CODE To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  __builtin_memcpy(&to, &from, sizeof(To));
  return to;
}

AW_SHARED_CODE float not_a_number() { return bit_cast<float>(0x7fc00000U); }

template <class T>
AW_SHARED_CODE constexpr T ceil_div(T value, T divisor) {
  return (value + divisor - 1) / divisor;
}
template <class T>
AW_SHARED_CODE constexpr T lesser(T a, T b) {
  return b < a ? b : a;
}
template <class T>
AW_SHARED_CODE constexpr T greater(T a, T b) {
  return b > a ? b : a;
}

AW_SHARED_CODE float to_float(float value) { return value; }
AW_SHARED_CODE float to_float(BF16 value) { return bit_cast<float>(u32{value.bits} << 16); }

AW_SHARED_CODE float to_float(F16 value) {
#if defined(__HIP_DEVICE_COMPILE__)
  return static_cast<float>(bit_cast<_Float16>(value));
#elif defined(__CUDA_ARCH__)
  return __half2float(__ushort_as_half(value.bits));
#else
  // Masks in place of branches, so that loops vectorise; and no f32 subnormals, which a host may flush.
  const u32 magnitude = (value.bits & 0x7fffU) << 13;
  const u32 special = magnitude >= 0x0f800000U ? 0x7f800000U : 0U;
  const u32 subnormal = magnitude < 0x00800000U ? ~0U : 0U;
  const u32 small = bit_cast<u32>(bit_cast<float>(magnitude + 0x38800000U) - 0x1p-14F);
  const u32 normal = (magnitude + 0x38000000U) | special;
  return bit_cast<float>((small & subnormal) | (normal & ~subnormal) | (value.bits & 0x8000U) << 16);
#endif
}

AW_SHARED_CODE float to_float(Fp8 value) {
  const u32 magnitude = value.bits & 0x7fU;
  const float small = static_cast<float>(magnitude) * 0x1p-9F;
  const u32 normal = magnitude == 0x7fU ? 0x7fc00000U : (magnitude << 20) + 0x3c000000U;
  return bit_cast<float>((magnitude < 8 ? bit_cast<u32>(small) : normal) | (value.bits & 0x80U) << 24);
}

AW_SHARED_CODE float to_float(Fp8Fnuz value) {
  const float doubled =
      (value.bits & 0x7fU) == 0x7fU ? (value.bits < 0x80U ? 480.0F : -480.0F) : to_float(Fp8{value.bits});
  return value.bits == 0x80U ? bit_cast<float>(0x7fc00000U) : doubled / 2;
}

AW_SHARED_CODE float to_float(E8m0 value) {
  // 2^-127 is subnormal, and NaN needs a fraction: the same bit serves both.
  return bit_cast<float>(u32{value.bits} << 23 | (value.bits == 0 || value.bits == 255 ? 0x00400000U : 0U));
}

/// The e2m1 value in the low four bits.
AW_SHARED_CODE float fp4_to_float(u32 nibble) {
  const u32 doubled = 0xc8643210U >> 4 * (nibble & 7U) & 15U;
  return bit_cast<float>(bit_cast<u32>(0.5F * static_cast<float>(static_cast<int>(doubled))) | (nibble & 8U) << 28);
}

/// Eight e4m3fn bytes as f16 values that are 256 times too small, in an order of their own.
AW_SHARED_CODE Chunk fp8_as_small_f16(u32 low, u32 high) {
  Chunk halves{{low << 8, low, high << 8, high}};
  AW_UNROLL
  for (u32& word : halves.word) {
    // The exponent moves down one bit; NaN, whose seven low bits are all set, carries into the bit that this frees.
    const u32 magnitudes = word >> 1 & 0x3f803f80U;
    word = (word & 0x80008000U) | magnitudes | ((magnitudes + 0x00800080U) & 0x40004000U);
  }
  return halves;
}

/// Four e4m3fn bytes as the e4m3fnuz bytes of half their values. Most stay as they are; but -0 (0x80) is fnuz's NaN,
/// and NaN (0x7f, 0xff) would be ±240.
AW_SHARED_CODE u32 fp8_as_fnuz(u32 word) {
  const u32 magnitudes = word & 0x7f7f7f7fU;
  const u32 nans = (magnitudes + 0x01010101U) & 0x80808080U;
  const u32 signs_of_nonzero = word & (magnitudes + 0x7f7f7f7fU) & 0x80808080U;
  return (magnitudes + (nans >> 7)) | signs_of_nonzero;
}

/// Rounds to the nearest, ties to even.
template <class T>
AW_SHARED_CODE T narrow(float value);

template <>
AW_SHARED_CODE float narrow<float>(float value) {
  return value;
}

template <>
AW_SHARED_CODE BF16 narrow<BF16>(float value) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  u16 rounded;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(rounded) : "f"(value));
  return {rounded};
#else
  const u32 bits = bit_cast<u32>(value);
  const bool is_nan = (bits & 0x7fffffffU) > 0x7f800000U;
  return {static_cast<u16>(is_nan ? 0x7fffU : (bits + 0x7fffU + (bits >> 16 & 1U)) >> 16)};
#endif
}

template <>
AW_SHARED_CODE F16 narrow<F16>(float value) {
#if defined(__HIP_DEVICE_COMPILE__)
  return bit_cast<F16>(static_cast<_Float16>(value));
#elif defined(__CUDA_ARCH__)
  return {__half_as_ushort(__float2half_rn(value))};
#else
  const u32 magnitude = bit_cast<u32>(value) & 0x7fffffffU;
  u32 bits = (magnitude - 0x38000000U + 0xfffU + (magnitude >> 13 & 1U)) >> 13;
  // Adding 0.5 lines f16's smallest subnormal up with the last bit, and the addition rounds.
  if (magnitude < 0x38800000U) bits = bit_cast<u32>(bit_cast<float>(magnitude) + 0.5F) - 0x3f000000U;
  if (magnitude >= 0x47800000U) bits = magnitude > 0x7f800000U ? 0x7e00U : 0x7c00U;
  return {static_cast<u16>(bits | (bit_cast<u32>(value) >> 16 & 0x8000U))};
#endif
}

/// Saturates at ±448.
template <>
AW_SHARED_CODE Fp8 narrow<Fp8>(float value) {
  const u32 magnitude = bit_cast<u32>(value) & 0x7fffffffU;
  const u32 normal = lesser((magnitude - 0x3c000000U + 0x7ffffU + (magnitude >> 20 & 1U)) >> 20, 0x7eU);
  // Adding 2^14 lines the smallest subnormal up with the last bit, and the addition rounds.
  const u32 small = bit_cast<u32>(bit_cast<float>(magnitude) + 0x1p14F) - 0x46800000U;
  const u32 bits = magnitude > 0x7f800000U ? 0x7fU : magnitude < 0x3c800000U ? small : normal;
  return {static_cast<u8>(bits | (bit_cast<u32>(value) >> 24 & 0x80U))};
}

/// Two floats as the two halves of a word.
template <class T>
AW_SHARED_CODE u32 narrow_pair(float low, float high) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  u32 word;
  if constexpr (std::is_same_v<T, F16>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  }
  return word;
#else
  return narrow<T>(low).bits | u32{narrow<T>(high).bits} << 16;
#endif
}

/// Four floats as the four bytes of a word.
AW_SHARED_CODE u32 narrow_to_fp8_word(const float* values) {
  u32 word = 0;
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 890
  asm("{ .reg .b16 low, high;\n"
      "cvt.rn.satfinite.e4m3x2.f32 low, %2, %1;\n"
      "cvt.rn.satfinite.e4m3x2.f32 high, %4, %3;\n"
      "mov.b32 %0, {low, high}; }"
      : "=r"(word)
      : "f"(values[0]), "f"(values[1]), "f"(values[2]), "f"(values[3]));
#else
  AW_UNROLL
  for (int i = 0; i < 4; ++i) word |= u32{narrow<Fp8>(values[i]).bits} << (8 * i);
#endif
  return word;
}

/// Element `index` of the values of type T that a chunk holds.
template <class T>
AW_SHARED_CODE float element(const Chunk& chunk, int index) {
  if constexpr (sizeof(T) == 4) {
    return bit_cast<float>(chunk.word[index]);
  } else if constexpr (sizeof(T) == 1) {
    return to_float(T{static_cast<u8>(chunk.word[index / 4] >> (8 * (index % 4)))});
  } else {
    return to_float(T{static_cast<u16>(chunk.word[index / 2] >> (16 * (index % 2)))});
  }
}

/// The four signed bytes of a word as floats. Each is planted in a float's mantissa and the float's own value
/// is subtracted, because GPUs convert integers at a fraction of the rate at which they add.
AW_SHARED_CODE void int8_to_floats(u32 word, float* values) {
  const u32 low = word ^ 0x80808080U;
  const u32 high = low >> 16;
  values[0] = bit_cast<float>((low & 0x00ffU) | 0x4b000000U) - (0x1p23F + 128);
  values[1] = bit_cast<float>((low & 0xff00U) | 0x47000000U) - (0x1p15F + 128);
  values[2] = bit_cast<float>((high & 0x00ffU) | 0x4b000000U) - (0x1p23F + 128);
  values[3] = bit_cast<float>((high & 0xff00U) | 0x47000000U) - (0x1p15F + 128);
}

/// Calls `function` with a value of the half type that `dtype` names.
template <class Function>
void with_half_type(DType dtype, Function&& function) {
  if (dtype == DType::f16) {
    function(F16{});
  } else {
    function(BF16{});
  }
}

/// The same for half or f32.
template <class Function>
void with_float_type(DType dtype, Function&& function) {
  if (dtype == DType::f32) {
    function(float{});
  } else {
    with_half_type(dtype, function);
  }
}

}  // namespace anywarp
