#pragma once

#include <anywarp/plan.hpp>
#include <optional>

namespace anywarp {

/// Bidirectional attention over a padded batch. Token i sees key j when j < lens[b] and, with a window,
/// |i - j| <= window. Rows from lens[b] on may hold anything in qkv, and are zero in out.
/// A length outside 0 to L is an error on the host, and on a GPU makes all its sequence's rows NaN.
/// A plan takes any B up to the planned one.
struct EncoderAttention {
  Tensor qkv;   ///< [B, L, 3, H, D], f16 or bf16. L is at most 2^30, and D a multiple of 8 up to 512.
  Tensor lens;  ///< [B], i32 or i64.
  Tensor out;   ///< [B, L, H · D], in qkv's type.

  std::optional<float> scale;  ///< 1 / sqrt(D) when absent.
  int window = 0;              ///< 0 for none.

  static const detail::Operation& operation();
};

}  // namespace anywarp
