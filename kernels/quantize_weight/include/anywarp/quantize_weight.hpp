#pragma once

#include <anywarp/plan.hpp>

namespace anywarp {

/// Makes the weights and scales of QuantGemm. For each row, in f32:
/// scale = max(amax(row) / 127, 1e-12) and q = clamp(round-half-even(w / scale), -127, 127).
/// A row that holds a NaN gets a NaN scale and zeros, so that the NaN still reaches the product.
struct QuantizeWeight {
  Tensor w;      ///< [N, K], f16, bf16 or f32.
  Tensor q;      ///< Output. [N, K], i8.
  Tensor scale;  ///< Output. [N], f32. Any stride.
  int bits = 8;  ///< Only 8.

  static const detail::Operation& operation();
};

}  // namespace anywarp
