#pragma once

#include <anywarp/plan.hpp>

namespace anywarp {

/// Makes the operands and scales of the fp8 GEMMs, by blocks of `block_rows` x 128; edge blocks are partial. In f32,
/// with m = max(amax(block), 1e-4): q = round(x · (448 / m)), saturating, and scale = m / 448. A block that holds a
/// NaN becomes NaN. A plan takes fewer rows than it was made for, or fewer groups where there are groups.
struct QuantizeFp8 {
  Tensor x;            ///< [R, C] or [G, R, C]; f16, bf16 or f32.
  Tensor q;            ///< Output. As x, fp8.
  Tensor scale;        ///< Output. [⌈R/block_rows⌉, ⌈C/128⌉], after G if x has it; f32. Any strides.
  int block_rows = 1;  ///< 1 for tokens, 128 for weights.

  static const detail::Operation& operation();
};

}  // namespace anywarp
