#pragma once

#include <anywarp/plan.hpp>

namespace anywarp {

/// out = x · ((w - zero) · scale)ᵀ + bias, in one launch for any M. Up to M = 64 the weights are read once.
/// Sums are kept in f32 and narrowed once, after the scale and the bias. K = 0 gives the bias.
/// A plan takes any M up to the planned one.
struct QuantGemm {
  Tensor x;            ///< [M, K], f16 or bf16.
  Tensor w;            ///< [N, K], i8; or [N, K/2], u8, with two 4-bit weights a byte and even k in the low nibble.
  Tensor scale;        ///< [N], or [N, ⌈K/group_size⌉]; f32 or x's type. Any strides.
  Tensor bias;         ///< Optional. [N], f32 or x's type.
  Tensor out;          ///< [M, N], x's type or f32.
  Tensor zero;         ///< Optional, for 4 bits: as scale, u8, and 8 when absent. One above 128 counts as 128.
  int group_size = 0;  ///< 32, 64 or 128, with a two-dimensional scale.
  /// A promise that no earlier work which may still be running writes w, scale, zero or bias.
  bool constant_weights = false;

  static const detail::Operation& operation();
};

}  // namespace anywarp
