#pragma once

#include <anywarp/plan.hpp>

namespace anywarp {

/// `layer` subtracts the row's mean, and uses its biased variance. `rms` uses its mean square.
enum class NormKind : int { layer, rms };

/// out = normalise(x + residual) · weight + bias, in one launch, accurately whatever a row's mean or size.
/// With a residual, x is first overwritten by the sum, rounded to its type, and that is what is normalised. Without
/// one, x is untouched, or `out` may be x itself. All halves of a call have one type. A plan takes any M up to the
/// planned one.
struct AddNorm {
  Tensor x;         ///< [M, D], or [M, H, D] for a norm of each head; half or f32.
  Tensor residual;  ///< Optional. In x's shape, half or x's type.
  Tensor weight;    ///< Optional. [D], half or f32: ones when absent.
  Tensor bias;      ///< Optional. [D], half or f32.
  Tensor out;       ///< In x's shape, half or f32.

  NormKind kind = NormKind::layer;
  float eps = 1e-5F;

  Tensor gate;              ///< Optional. In x's shape, half or f32. The result is multiplied by its SiLU.
  float weight_offset = 0;  ///< Added to a weight that is given, in f32.

  static const detail::Operation& operation();
};

}  // namespace anywarp
