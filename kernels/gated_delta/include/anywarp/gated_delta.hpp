#pragma once

#include <anywarp/plan.hpp>
#include <optional>

namespace anywarp {

/// The gated delta rule over a ragged batch, in which prefill, drafts and decoding may be mixed. Value head h uses key
/// head h / (Hv / Hk). For each token of a sequence in turn, with S that head's state:
///
///     q ← q / √(Σq² + 1e-6), and so k, if `normalize`
///     S ← S · exp(-exp(a_log) · softplus(a + dt_bias))
///     S ← S + sigmoid(b) · (v - S k) kᵀ
///     out = scale · S q
///
/// Rows of no sequence are untouched. No slot may be written by one sequence and used by another. A plan takes any T
/// and B up to the planned ones.
struct GatedDelta {
  Tensor q;           ///< [T, Hk, Dk], f16 or bf16. Dk and Dv are multiples of 16 up to 256.
  Tensor k;           ///< As q.
  Tensor v;           ///< [T, Hv, Dv], in q's type.
  Tensor a;           ///< [T, Hv], half or f32, with any strides.
  Tensor b;           ///< The same.
  Tensor a_log;       ///< [Hv], half or f32.
  Tensor dt_bias;     ///< The same.
  Tensor state;       ///< Updated. [S, Hv, Dv, Dk], f32.
  Tensor cu_seqlens;  ///< [B + 1], i32 or i64: the running total of tokens. A sequence may have none.
  /// [B], i32 or i64: the slot that each sequence starts from and leaves its last state in. A negative one is padding,
  /// whose input is dead and whose output is zero.
  Tensor slots;
  Tensor has_state;  ///< Optional. [B], i32 or i64. Where it is 0 the sequence starts from zeros.
  /// Optional. [T], i32 or i64. Then only these are written: the state after token t goes to step_slots[t], unless that
  /// is negative.
  Tensor step_slots;
  Tensor out;  ///< As v.

  std::optional<float> scale;  ///< 1 / √Dk by default.
  bool normalize = true;

  static const detail::Operation& operation();
};

}  // namespace anywarp
