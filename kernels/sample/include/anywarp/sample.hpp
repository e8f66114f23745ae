#pragma once

#include <anywarp/plan.hpp>

namespace anywarp {

/// Draws one token from each row of logits, after temperature, top-k, top-p and min-p. With p the softmax of logits /
/// temperature, it keeps the `top_k` largest; of those, renormalised, the fewest largest that reach `top_p`; and of
/// those, each that is at least `min_p` of the largest. A tie with a kept token is kept, and the largest always is. The
/// result is the first kept token at which their running total passes `uniform` times their sum. NaN counts as
/// -infinity, and a row with nothing else gives 0. A plan takes any B up to the planned one.
struct Sample {
  Tensor logits;       ///< [B, V], half or f32, with V from 1 to 2^24.
  Tensor uniform;      ///< [B], f32, in [0, 1).
  Tensor temperature;  ///< Optional. [B], f32. Anything not above 0 gives the lowest argmax.
  Tensor top_k;        ///< Optional. [B], i32 or i64. Anything not above 0 keeps all.
  Tensor top_p;        ///< Optional. [B], f32.
  Tensor min_p;        ///< Optional. [B], f32.
  Tensor tokens;       ///< [B], i32.

  static const detail::Operation& operation();
};

}  // namespace anywarp
