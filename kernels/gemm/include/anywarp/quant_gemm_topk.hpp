#pragma once

#include <anywarp/plan.hpp>

namespace anywarp {

/// The `top_k` largest of each row of QuantGemm's output, which is never written: largest first, NaN before all, and
/// ties to the lower index. A plan takes any M up to the planned one. Its workspace is at most N + 8200 bytes a token,
/// besides what `perm` takes.
struct QuantGemmTopk {
  Tensor x, w, scale, bias, zero;  ///< As in QuantGemm.
  Tensor values;                   ///< [M, top_k], f32.
  Tensor indices;                  ///< [M, top_k], i32 or i64.
  int group_size = 0;              ///< As in QuantGemm.
  int top_k = 1;                   ///< 1 to 32, and at most N.
  bool constant_weights = false;   ///< As in QuantGemm.
  Tensor channel_scale, perm;      ///< As in QuantGemm.

  static const detail::Operation& operation();
};

}  // namespace anywarp
