#pragma once

// What the GEMMs' descriptions and checks have in common.

#include "core/fail.hpp"
#include "kernels/gemm/problem.hpp"

namespace anywarp::gemm {

inline Attribute activation_attribute(std::size_t offset) {
  return {"activation", offset, Attribute::Type::choice, {"none", "relu", "gelu", "gelu_tanh", "silu"}};
}
inline Attribute gated_attribute(std::size_t offset) {
  return {"gated", offset, Attribute::Type::flag, {"false", "true"}};
}

/// How one operation's messages name things.
struct Names {
  const char* operation;
  const char* x = "x";
  const char* w = "w";
  const char* scale = "scale";
  const char* zero = "zero";
  const char* channel_scale = "channel_scale";
  const char* bias = "bias";
};

/// [rows, columns], after the groups of `like` if it has any.
inline Dims shaped(const Tensor& like, i64 rows, i64 columns) {
  return like.rank() == 3 ? Dims{like.shape(0), rows, columns} : Dims{rows, columns};
}

inline Dims output_shape(const Names& names, const Operands& op) {
  if (op.gated && op.n() % 2 != 0) {
    fail("{}: {} has {} rows; it must have an even number, the gate's and then as many more", names.operation, names.w,
         op.n());
  }
  return shaped(op.x, op.m(), op.columns());
}

inline void check_output(const Names& names, const Operands& op, std::initializer_list<DType> types) {
  const bool is_x = names.x[0] == 'x';
  const char* reason = op.gated ? (is_x ? "one column for each two of its rows, and one row for each of x's"
                                        : "one column for each two of its rows, and one row for each of a's")
                       : is_x   ? "one column for each of its rows, and one row for each of x's"
                                : "one column for each of its rows, and one row for each of a's";
  Argument(names.operation, "out", op.out)
      .has_type(types)
      .has_shape(output_shape(names, op), Argument(names.operation, names.w, op.w), reason)
      .has_contiguous_rows();
}

/// `channel_scale` and `bias`. Where there are several matrices of weights, each may have its own.
inline void check_channels(const Names& names, const Operands& op, std::initializer_list<DType> bias_types) {
  const Argument w(names.operation, names.w, op.w);
  const auto shape_for = [&](const Tensor& own) {
    return op.w.rank() == 3 && own.rank() != 1 ? Dims{op.matrices(), op.n()} : Dims{op.n()};
  };
  if (op.channel_scale.present()) {
    Argument(names.operation, names.channel_scale, op.channel_scale)
        .has_type({DType::f32})
        .has_shape(shape_for(op.channel_scale), w, "one scale for each row");
  }
  if (op.bias.present()) {
    Argument(names.operation, names.bias, op.bias)
        .has_type(bias_types)
        .has_shape(shape_for(op.bias), w, "one bias for each row")
        .has_contiguous_rows();
  }
}

}  // namespace anywarp::gemm
