#pragma once

#include <anywarp/plan.hpp>

namespace anywarp {

/// out = x · (w · scale)ᵀ + bias, in one launch for any M. Up to M = 64 the weights are read once.
/// Sums are kept in f32 and narrowed once, after the scale and the bias. K = 0 gives the bias.
/// A plan takes any M up to the planned one.
struct QuantGemm {
  Tensor x;      ///< [M, K], f16 or bf16.
  Tensor w;      ///< [N, K], i8.
  Tensor scale;  ///< [N], f32 or x's type. Any stride.
  Tensor bias;   ///< Optional. [N], f32 or x's type.
  Tensor out;    ///< [M, N], x's type or f32.

  static const detail::Operation& operation();
};

}  // namespace anywarp
