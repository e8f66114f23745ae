#pragma once

#include <anywarp/plan.hpp>

namespace anywarp {

enum class ConvActivation : int { silu, none };

/// out[t] = activation(Σᵢ weight[:, i] · x[t - W + 1 + i] + bias), along each sequence of a ragged batch. The inputs
/// before a sequence's first token come from its slot of `state`, and its last ones are left there. The batch is
/// described as for GatedDelta. A plan takes any T and B up to the planned ones.
struct CausalConv {
  Tensor x;           ///< [T, C], f16 or bf16.
  Tensor weight;      ///< [C, W], half or f32, with W from 2 to 4.
  Tensor state;       ///< Updated. [S, W - 1, C] in x's type, oldest first, with any strides.
  Tensor cu_seqlens;  ///< [B + 1], i32 or i64.
  Tensor slots;       ///< [B], i32 or i64.
  Tensor bias;        ///< Optional. [C], half or f32.
  Tensor has_state;   ///< Optional. [B], i32 or i64.
  Tensor step_slots;  ///< Optional. [T], i32 or i64.
  Tensor out;         ///< As x.

  ConvActivation activation = ConvActivation::silu;

  static const detail::Operation& operation();
};

}  // namespace anywarp
