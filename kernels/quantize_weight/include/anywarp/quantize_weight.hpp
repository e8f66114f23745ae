#pragma once

#include <anywarp/plan.hpp>

namespace anywarp {

/// Makes the weights and scales of QuantGemm. In f32, and rounding halves to even. With 8 bits, for each row:
/// scale = max(amax(row) / 127, 1e-12) and q = clamp(round(w / scale), -127, 127).
/// With 4 bits, for each group, whose extremes lo and hi are widened to include 0: scale = max((hi - lo) / 15, 1e-12),
/// zero = round(-lo / scale) and q = clamp(round(w / scale) + zero, 0, 15).
/// A row or group that holds a NaN gets a NaN scale and zeros, so that the NaN reaches the product.
struct QuantizeWeight {
  Tensor w;            ///< [N, K], f16, bf16 or f32.
  Tensor q;            ///< Output. [N, K], i8; or [N, K/2], u8.
  Tensor scale;        ///< Output. [N], or [N, ⌈K/group_size⌉]; f32. Any strides.
  int bits = 8;        ///< 8 or 4.
  Tensor zero;         ///< Output, for 4 bits. As scale, u8.
  int group_size = 0;  ///< For 4 bits: 32, 64 or 128.

  static const detail::Operation& operation();
};

}  // namespace anywarp
