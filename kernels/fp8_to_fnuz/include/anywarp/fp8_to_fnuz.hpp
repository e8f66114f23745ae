#pragma once

#include <anywarp/plan.hpp>

namespace anywarp {

/// Converts block-scaled weights, once, to the e4m3fnuz that cdna3 multiplies without mending. It is exact: each byte
/// keeps half its value, and each scale doubles.
struct Fp8ToFnuz {
  Tensor b;        ///< [N, K] or [G, N, K], fp8.
  Tensor b_scale;  ///< [⌈N/128⌉, ⌈K/128⌉], after G if b has it; f32. Any strides.
  Tensor q;        ///< Output. As b, fp8_fnuz.
  Tensor scale;    ///< Output. As b_scale.

  static const detail::Operation& operation();
};

}  // namespace anywarp
