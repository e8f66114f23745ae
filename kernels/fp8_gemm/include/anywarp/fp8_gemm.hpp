#pragma once

// Block-scaled fp8 products. With b the 128-wide blocks of K, partial ones included:
//
//   out[i, j] = Σ_b a_scale[i, b] · b_scale[j / 128, b] · Σ_{k in b} a[i, k] · b[j, k]
//
// Scales are f32 with any strides, so a_scale may be row-major or column-major. out is f16, bf16 or f32. On cdna3,
// a and b may each be fp8_fnuz. A plan takes any M up to the planned one. Indices are read on the device, so a
// captured graph replays with new ones.

#include <anywarp/plan.hpp>

namespace anywarp {

struct Fp8Gemm {
  Tensor a;        ///< [M, K], fp8.
  Tensor a_scale;  ///< [M, ⌈K/128⌉].
  Tensor b;        ///< [N, K], fp8.
  Tensor b_scale;  ///< [⌈N/128⌉, ⌈K/128⌉].
  Tensor out;      ///< [M, N].
  /// A promise that no earlier work which may still be running writes b or b_scale.
  bool constant_weights = false;

  static const detail::Operation& operation();
};

/// Each row has its own group's weights. A group is one unbroken run of rows, of any size, and groups come in any
/// order. A row with a negative index is padding: its input is dead and its output untouched. An index of G or more
/// is an error on the host, and on a GPU makes its row NaN.
struct Fp8GemmContiguous {
  Tensor a;           ///< [M, K], fp8.
  Tensor a_scale;     ///< [M, ⌈K/128⌉].
  Tensor b;           ///< [G, N, K], fp8.
  Tensor b_scale;     ///< [G, ⌈N/128⌉, ⌈K/128⌉].
  Tensor m_indices;   ///< [M], i32.
  Tensor out;         ///< [M, N].
  int alignment = 1;  ///< A promise that each group starts at a multiple of this. 128 is the fastest.

  static const detail::Operation& operation();
};

/// Group g has masked_m[g] live rows; the others are dead and untouched. A count outside 0 to M is an error on
/// the host, and on a GPU makes all the group's rows NaN.
struct Fp8GemmMasked {
  Tensor a;            ///< [G, M, K], fp8.
  Tensor a_scale;      ///< [G, M, ⌈K/128⌉].
  Tensor b;            ///< [G, N, K], fp8.
  Tensor b_scale;      ///< [G, ⌈N/128⌉, ⌈K/128⌉].
  Tensor masked_m;     ///< [G], i32.
  Tensor out;          ///< [G, M, N].
  int expected_m = 0;  ///< The usual count of live rows, as a hint for speed alone. 0 means M.

  static const detail::Operation& operation();
};

}  // namespace anywarp
