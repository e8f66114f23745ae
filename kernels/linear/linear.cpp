#include <anywarp/gated_linear.hpp>

#include "core/fail.hpp"
#include "kernels/linear/problem.hpp"
#include "kernels/shared_variants.hpp"

namespace anywarp {
namespace {

using linear::Operands;

Operands operands_of(const Linear& op) {
  return {op.x, op.w, op.bias, op.out, op.activation, false, op.constant_weights};
}
Operands operands_of(const GatedLinear& op) {
  return {op.x, op.w, {}, op.out, op.activation, true, op.constant_weights};
}
const char* name_of(const Operands& op) { return op.gated ? "gated_linear" : "linear"; }

/// Checks the inputs, and gives the output's shape.
Dims output_shape(const Operands& op) {
  const char* name = name_of(op);
  const Argument x(name, "x", op.x);
  x.has_type({DType::f16, DType::bf16}).has_rank(2, "[M, K]").has_contiguous_rows();
  const Argument w(name, "w", op.w);
  w.has_type({op.x.dtype()}).has_rank(2, op.gated ? "[2F, K]" : "[N, K]").has_contiguous_rows();
  w.has_shape({op.w.shape(0), op.x.shape(1)}, x, "one column for each of its own");
  if (op.gated && op.w.shape(0) % 2 != 0) {
    fail("{}: w has {} rows; it must have an even number, the gate's and then as many more", name, op.w.shape(0));
  }
  return {op.x.shape(0), op.w.shape(0) / (op.gated ? 2 : 1)};
}

void check(const Operands& op) {
  const char* name = name_of(op);
  const Argument w(name, "w", op.w);
  Argument(name, "out", op.out)
      .has_shape(output_shape(op), w,
                 op.gated ? "one column for each two of its rows, and one row for each of x's"
                          : "one column for each of its rows, and one row for each of x's")
      .has_type({op.x.dtype(), DType::f32})
      .has_contiguous_rows();
  if (!op.bias.present()) return;
  Argument(name, "bias", op.bias)
      .has_type({op.x.dtype(), DType::f32})
      .has_shape({op.w.shape(0)}, w, "one bias for each row")
      .has_contiguous_rows();
}

template <class Op>
Operation describe(const std::vector<TensorParameter>& more_inputs) {
  Operation operation{
      name_of(operands_of(Op{})),
      {{"x", offsetof(Op, x), Role::input, Rows::up_to_planned},
       {"w", offsetof(Op, w), Role::input},
       {"out", offsetof(Op, out), Role::output, Rows::up_to_planned}},
      {{"activation", offsetof(Op, activation), Attribute::Type::choice, {"none", "relu", "gelu", "gelu_tanh", "silu"}},
       Attribute::constant_weights(offsetof(Op, constant_weights))},
      clone_op<Op>,
      [](const Op& op) { check(operands_of(op)); },
      [](const Op& op, std::string_view /*output*/) {
        return Tensor(nullptr, op.x.dtype(), output_shape(operands_of(op)), op.x.device());
      },
      shared_variants<Op, Operands>(operands_of)};
  operation.tensors.insert(operation.tensors.end() - 1, more_inputs.begin(), more_inputs.end());
  operation.sizes = [](const Op& op) {
    return Sizes{{"m", op.x.shape(0), Size::Reach::up_to}, {"n", op.w.shape(0)}, {"k", op.x.shape(1)}};
  };
  return operation;
}

}  // namespace

const Operation& linear_operation() {
  static const Operation operation = describe<Linear>({{"bias", offsetof(Linear, bias), Role::optional_input}});
  return operation;
}

const Operation& gated_linear_operation() {
  static const Operation operation = describe<GatedLinear>({});
  return operation;
}

const Operation& Linear::operation() { return linear_operation(); }
const Operation& GatedLinear::operation() { return gated_linear_operation(); }

}  // namespace anywarp
