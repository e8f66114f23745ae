#pragma once

// Block-scaled fp8 products. With b the 128-wide blocks of K, partial ones included:
//
//   sum[i, j] = Σ_b a_scale[i, b] · b_scale[j / 128, b] · Σ_{k in b} a[i, k] · b[j, k]
//   out[i, j] = activation(sum[i, j] · channel_scale[j] + bias[j])
//
// With channel_scale, b_scale is optional: that is a per-channel or, at stride 0, a per-tensor checkpoint. With `gated`
// the first half of b's rows, activated, multiplies the second, as in GatedLinear, and out has N/2 columns.
//
// Scales are f32 with any strides, so a_scale may be row-major or column-major. out is f16, bf16 or f32. On cdna3,
// a and b may each be fp8_fnuz. A plan takes any M up to the planned one. Indices are read on the device, so a
// captured graph replays with new ones.

#include <anywarp/linear.hpp>

namespace anywarp {

/// out = a · bᵀ, with a scale for each 1 x 128 of a and 128 x 128 of b.
struct Fp8Gemm {
  Tensor a;        ///< [M, K], fp8.
  Tensor a_scale;  ///< [M, ⌈K/128⌉].
  Tensor b;        ///< [N, K], fp8.
  Tensor b_scale;  ///< [⌈N/128⌉, ⌈K/128⌉].
  Tensor out;      ///< [M, N].
  /// A promise that no earlier work which may still be running writes b, b_scale, channel_scale or bias.
  bool constant_weights = false;
  Tensor channel_scale;  ///< Optional. [N].
  Tensor bias;           ///< Optional. [N], f32 or half.
  Activation activation = Activation::none;
  bool gated = false;

  static const detail::Operation& operation();
};

/// Each row has its own group's weights. A group is one unbroken run of rows, of any size, and groups come in any
/// order. A row with a negative index is padding: its input is dead and its output untouched. An index of G or more
/// is an error on the host, and on a GPU makes its row NaN.
struct Fp8GemmContiguous {
  Tensor a;                    ///< [M, K], fp8.
  Tensor a_scale;              ///< [M, ⌈K/128⌉].
  Tensor b;                    ///< [G, N, K], fp8.
  Tensor b_scale;              ///< [G, ⌈N/128⌉, ⌈K/128⌉].
  Tensor m_indices;            ///< [M], i32 or i64.
  Tensor out;                  ///< [M, N].
  int alignment = 1;           ///< A promise that each group starts at a multiple of this. Padding slows small groups.
  Tensor channel_scale, bias;  ///< Optional. [G, N], or [N] for all groups.
  Activation activation = Activation::none;
  bool gated = false;

  static const detail::Operation& operation();
};

/// Group g has masked_m[g] live rows; the others are dead and untouched. A count outside 0 to M is an error on
/// the host, and on a GPU makes all the group's rows NaN.
struct Fp8GemmMasked {
  Tensor a;                    ///< [G, M, K], fp8.
  Tensor a_scale;              ///< [G, M, ⌈K/128⌉].
  Tensor b;                    ///< [G, N, K], fp8.
  Tensor b_scale;              ///< [G, ⌈N/128⌉, ⌈K/128⌉].
  Tensor masked_m;             ///< [G], i32 or i64.
  Tensor out;                  ///< [G, M, N].
  int expected_m = 0;          ///< The usual count of live rows, as a hint for speed alone. 0 means M.
  Tensor channel_scale, bias;  ///< Optional. [G, N], or [N] for all groups.
  Activation activation = Activation::none;
  bool gated = false;

  static const detail::Operation& operation();
};

}  // namespace anywarp
