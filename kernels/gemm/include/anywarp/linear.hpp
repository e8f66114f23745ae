#pragma once

#include <anywarp/plan.hpp>

namespace anywarp {

/// `gelu` is the erf form, and `gelu_tanh` its approximation by tanh.
enum class Activation : int { none, relu, gelu, gelu_tanh, silu };

/// out = activation(x · wᵀ + bias), in one launch. The accumulator is f32, and is converted after the activation.
/// A plan takes any M up to the planned one.
struct Linear {
  Tensor x;     ///< [M, K], f16 or bf16.
  Tensor w;     ///< [N, K], in x's type.
  Tensor bias;  ///< Optional. [N], f32 or x's type.
  Tensor out;   ///< [M, N], x's type or f32.

  Activation activation = Activation::none;
  /// A promise that no earlier work which may still be running writes w or bias.
  bool constant_weights = false;

  static const detail::Operation& operation();
};

}  // namespace anywarp
