#pragma once

#include <anywarp/linear.hpp>

namespace anywarp {

/// out = activation(x · w[:F]ᵀ) ⊙ (x · w[F:]ᵀ): GeGLU with `gelu`, and SwiGLU with `silu`. It is one launch, and never
/// writes the two products. A plan takes any M up to the planned one.
struct GatedLinear {
  Tensor x;    ///< [M, K], f16 or bf16.
  Tensor w;    ///< [2F, K], in x's type.
  Tensor out;  ///< [M, F], x's type or f32.

  Activation activation = Activation::gelu;
  bool constant_weights = false;  ///< As in Linear.

  static const detail::Operation& operation();
};

}  // namespace anywarp
