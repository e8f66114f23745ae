#pragma once

// The few functions that kernels need, each in its chip's quickest form that is good to about 2^-22.

#include <cmath>

#include "backends/numeric.hpp"

namespace anywarp {

inline constexpr float log2_e = 1.44269504089F, ln_2 = 0.69314718056F;
inline constexpr float lowest_float = -0x1.fffffep127F;

AW_SHARED_CODE float minus_infinity() { return bit_cast<float>(0xff800000U); }

/// Passes over a NaN in `value`.
AW_SHARED_CODE float running_max(float so_far, float value) {
#if defined(__HIP_DEVICE_COMPILE__)
  return __builtin_fmaxf(so_far, value);
#elif defined(__CUDA_ARCH__)
  return fmaxf(so_far, value);
#else
  return greater(so_far, value);
#endif
}

AW_SHARED_CODE float magnitude(float x) { return bit_cast<float>(bit_cast<u32>(x) & 0x7fffffffU); }

/// a · b + c, rounded once.
AW_SHARED_CODE float fused(float a, float b, float c) {
#if defined(__CUDA_ARCH__)
  return fmaf(a, b, c);
#else
  return __builtin_fmaf(a, b, c);
#endif
}

/// A result that would be subnormal may be zero.
AW_SHARED_CODE float power_of_two(float x) {
#if defined(__HIP_DEVICE_COMPILE__)
#if __has_builtin(__builtin_amdgcn_exp2f)
  return __builtin_amdgcn_exp2f(x);
#else
  return __builtin_exp2f(x);
#endif
#elif defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 700 && !defined(__clang__)
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
  return power;
#elif defined(__CUDA_ARCH__)
  return exp2f(x);
#else
  // No branch and no call, so that loops vectorise. Adding 1.5 · 2^23 rounds to an integer, in the low bits.
  const float clamped = lesser(greater(x, -127.0F), 128.0F);
  const float shifted = clamped + 0x1.8p23F;
  const float f = clamped - (shifted - 0x1.8p23F);
  const float high = 0.009618129F + f * (0.001339528F + f * 0.0001546531F);
  return (1 + f * (0.6931472F + f * (0.2402265F + f * (0.05550327F + f * high)))) *
         bit_cast<float>((bit_cast<u32>(shifted) + 127) << 23);
#endif
}

/// For x from about 1 up. A result that would be subnormal may be zero.
AW_SHARED_CODE float reciprocal(float x) {
#if defined(__HIP_DEVICE_COMPILE__)
  return __builtin_amdgcn_rcpf(x);
#elif defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 700 && !defined(__clang__)
  float inverse;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(inverse) : "f"(x));
  return inverse;
#elif defined(__CUDA_ARCH__)
  return __fdividef(1, x);
#else
  return 1 / x;
#endif
}

AW_SHARED_CODE float natural_log(float x) {
#if defined(__HIP_DEVICE_COMPILE__)
  return __builtin_logf(x);
#else
  return logf(x);
#endif
}

AW_SHARED_CODE float square_root(float x) {
#if defined(__HIP_DEVICE_COMPILE__)
  return __builtin_sqrtf(x);
#else
  return sqrtf(x);
#endif
}

/// For a normal x.
AW_SHARED_CODE float inverse_square_root(float x) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 700 && !defined(__clang__)
  float inverse;
  asm("rsqrt.approx.ftz.f32 %0, %1;" : "=f"(inverse) : "f"(x));
  return inverse;
#else
  return 1 / square_root(x);
#endif
}

AW_SHARED_CODE float hyperbolic_tangent(float x) {
  // Near zero the quotient would cancel, and the series takes over.
  const float s = x * x;
  const float series = x + x * s * (-1.0F / 3 + s * (2.0F / 15 + s * (-17.0F / 315 + s * (62.0F / 2835))));
  const float quotient = 1 - 2 * reciprocal(1 + power_of_two(2 * log2_e * x));
  return s < 0.09F ? series : quotient;
}

}  // namespace anywarp
