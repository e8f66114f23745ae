#pragma once

#include <anywarp/plan.hpp>
#include <anywarp/rope_style.hpp>

namespace anywarp {

/// Rotates q and k in place: a pair (a, b) becomes (a·cos - b·sin, b·cos + a·sin). Elements from R on are untouched.
/// q and k may be views into one packed tensor. A position outside the table is an error on the host, and on a GPU
/// makes that token's pairs NaN. A plan takes any T up to the planned one.
struct Rope {
  Tensor q;          ///< Updated. [T, Hq, D], f16 or bf16.
  Tensor k;          ///< Updated. [T, Hk, D], in q's type.
  Tensor cos;        ///< [P, R/2], f32 or q's type, with R <= D.
  Tensor sin;        ///< As cos.
  Tensor positions;  ///< Optional. [T], i32 or i64: each token's row of cos. Without it, token t uses row t mod P.

  RopeStyle style = RopeStyle::half;

  static const detail::Operation& operation();
};

}  // namespace anywarp
