#pragma once

// What rope and rope_append have in common.

#include "backends/numeric.hpp"
#include "core/arguments.hpp"
#include "core/fail.hpp"

namespace anywarp {

AW_SHARED_CODE FloatPair turn(float a, float b, float cos, float sin) { return {a * cos - b * sin, b * cos + a * sin}; }

inline Attribute style_attribute(std::size_t offset) {
  return {"style", offset, Attribute::Type::choice, {"half", "interleaved"}};
}

template <class Op>
void check_rotation(const char* name, const Op& op) {
  const Argument q(name, "q", op.q);
  q.has_type({DType::f16, DType::bf16}).has_rank(3, "[T, Hq, D]").has_contiguous_rows();
  const Argument k(name, "k", op.k);
  k.has_type({op.q.dtype()}).has_rank(3, "[T, Hk, D]").has_contiguous_rows();
  k.has_shape({op.q.shape(0), op.k.shape(1), op.q.shape(2)}, q, "the same tokens and head size");
  const Argument cos(name, "cos", op.cos);
  cos.has_type({op.q.dtype(), DType::f32}).has_rank(2, "[P, R/2]").has_contiguous_rows();
  if (op.q.shape(1) + op.k.shape(1) > INT32_MAX)
    fail("{}: q and k have more than {} heads between them", name, INT32_MAX);
  if (2 * op.cos.shape(1) > op.q.shape(2)) {
    fail("{}: cos has {} columns, which rotate {} elements; q's heads have only {}", name, op.cos.shape(1),
         2 * op.cos.shape(1), op.q.shape(2));
  }
  if (op.cos.shape(0) == 0 && op.q.shape(0) > 0) fail("{}: cos has no rows; each token needs one", name);
  Argument(name, "sin", op.sin)
      .has_type({op.cos.dtype()})
      .has_shape(op.cos.shape(), cos, "the same shape")
      .has_contiguous_rows();
  if (!op.positions.present()) return;
  Argument(name, "positions", op.positions)
      .has_type({DType::i32, DType::i64})
      .has_shape({op.q.shape(0)}, q, "one for each token")
      .has_contiguous_rows();
}

template <class Op>
void check_positions(const char* name, const Op& op) {
  const std::vector<std::int64_t> positions = read_indices(op.positions);
  for (std::size_t token = 0; token < positions.size(); ++token) {
    if (positions[token] < 0 || positions[token] >= op.cos.shape(0)) {
      fail("{}: positions[{}] is {}; cos has {} rows", name, token, positions[token], op.cos.shape(0));
    }
  }
}

}  // namespace anywarp
