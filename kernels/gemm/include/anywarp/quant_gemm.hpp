#pragma once

#include <anywarp/linear.hpp>

namespace anywarp {

/// out = activation(x · ((w - zero) · scale · channel_scale)ᵀ + bias), for any M. Up to M = 64 the weights are read
/// once. The accumulator is f32 and is converted once, after the activation; weights that are scaled by groups may be
/// rounded to x's type first. K = 0 gives the activation of the bias. A plan takes any M up to the planned one.
///
/// The type of w names the format. 4-bit values are packed two to a byte, even k in the low nibble.
///
///   format  w             scale                                              zero
///   int8    i8  [N, K]    [N]; or [N, ⌈K/group_size⌉], of 32, 64 or 128      i8, as scale; 0 when absent
///   int4    u8  [N, K/2]  the same                                           u8, as scale; 8 when absent
///   fp8     fp8 [N, K]    [N]; or [⌈N/128⌉, ⌈K/128⌉]
///   MXFP4   fp4 [N, K/2]  e8m0 [N, ⌈K/32⌉]
///   NVFP4   fp4 [N, K/2]  fp8 [N, ⌈K/16⌉]; the tensor's own is channel_scale
struct QuantGemm {
  Tensor x;            ///< [M, K], f16 or bf16.
  Tensor w;            ///< By format.
  Tensor scale;        ///< By format; f32 or x's type, except for fp4. Any strides.
  Tensor bias;         ///< Optional. [N], f32 or x's type.
  Tensor out;          ///< [M, N], or [M, N/2] when gated; x's type or f32.
  Tensor zero;         ///< Optional, by format. An int4 zero above 128 counts as 128.
  int group_size = 0;  ///< With a two-dimensional scale. fp8 and fp4 need not be told theirs.
  /// A promise that no earlier work which may still be running writes w, scale, zero, channel_scale or bias.
  bool constant_weights = false;
  Tensor channel_scale;  ///< Optional. [N], f32. Any stride.
  /// Optional. [K], i32 or i64: column k of w meets x[:, perm[k]]. It takes one more launch, and up to 32 MiB of
  /// workspace. An entry out of range is an error on the host, and on a GPU makes the output NaN.
  Tensor perm;
  Activation activation = Activation::none;
  bool gated = false;  ///< The first half of w's rows, activated, multiplies the second, as in GatedLinear.

  static const detail::Operation& operation();
};

}  // namespace anywarp
