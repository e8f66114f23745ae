#pragma once

#include <anywarp/plan.hpp>

namespace anywarp {

/// By name: "int", "mxfp4" and "nvfp4".
enum class QuantFormat { integer, mxfp4, nvfp4 };

/// Makes the weights and scales of QuantGemm. Each step is in f32, and every rounding is to the nearest, ties to even.
/// amax is the largest magnitude, and a row's last group may be partial.
///
///   8 bits, by rows     scale = max(amax / 127, 1e-12)
///                       q = round(w / scale), which lies within ±127
///   4 bits, by groups   scale = max((hi - lo) / 15, 1e-12), where the extremes lo and hi are widened to include 0
///                       zero = round(-lo / scale)
///                       q = clamp(round(w / scale) + zero, 0, 15)
///   MXFP4, by 32        scale = 2^max(⌊log2 amax⌋ - 2, -127), as in the OCP MX specification
///                       q = e2m1(w / scale)
///   NVFP4, by 16        channel_scale = max(amax of the tensor / (6 · 448), 1e-12) in every row, as in NVIDIA's recipe
///                       scale = e4m3(clamp(amax / (6 · channel_scale), 2^-9, 448))
///                       q = e2m1(w / (scale · channel_scale))
///
/// e2m1 saturates at ±6 and keeps the sign, so what is negative and rounds to zero is -0. A row or group of zeros gets
/// the least scale. One that holds a NaN or an infinity gets codes of 0 and a scale that is not finite (NaN for fp4),
/// so its row of the product is NaN. NVFP4 leaves such groups out of the tensor's amax, and no other row is affected.
struct QuantizeWeight {
  Tensor w;            ///< [N, K], f16, bf16 or f32.
  Tensor q;            ///< Output. [N, K], i8; or [N, K/2], u8 or fp4.
  Tensor scale;        ///< Output. [N], or [N, ⌈K/group_size⌉]; f32, or e8m0 (MXFP4) or fp8 (NVFP4). Any strides.
  int bits = 8;        ///< Of an integer: 8 or 4.
  Tensor zero;         ///< Output, for 4-bit integers. As scale, u8.
  int group_size = 0;  ///< For 4-bit integers: 32, 64 or 128. fp4 need not be told its own.
  QuantFormat format = QuantFormat::integer;
  Tensor channel_scale;  ///< Output, for NVFP4. [N], f32. Any stride.

  static const detail::Operation& operation();
};

}  // namespace anywarp
