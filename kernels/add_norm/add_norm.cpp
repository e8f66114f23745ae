#include <anywarp/add_norm.hpp>

#include "core/fail.hpp"
#include "kernels/add_norm/problem.hpp"
#include "kernels/built_variants.hpp"

namespace anywarp {
namespace {

constexpr const char* name = "add_norm";

Tensor default_output(const AddNorm& op, std::string_view /*output*/) {
  Argument(name, "x", op.x)
      .has_type({DType::f16, DType::bf16, DType::f32})
      .has_rank(op.x.rank() == 3 ? 3 : 2, "[M, D] or [M, H, D]")
      .has_contiguous_rows();
  return {nullptr, add_norm::half_type(op), op.x.shape(), op.x.device()};
}

void check(const AddNorm& op) {
  const DType half = default_output(op, "out").dtype();
  const Argument x(name, "x", op.x);
  const auto check_floats = [&](const char* own, const Tensor& tensor, const Dims& shape, const char* reason) {
    if (!tensor.present()) return;
    const Argument argument(name, own, tensor);
    if (half == DType::f32) argument.has_type({DType::f16, DType::bf16, DType::f32});
    argument.has_type({half, DType::f32}).has_shape(shape, x, reason).has_contiguous_rows();
  };
  if (op.residual.present() && op.x.dtype() != DType::f32) Argument(name, "residual", op.residual).has_type({half});
  check_floats("residual", op.residual, op.x.shape(), "the same shape");
  check_floats("gate", op.gate, op.x.shape(), "the same shape");
  check_floats("weight", op.weight, {add_norm::width_of(op)}, "one for each column");
  check_floats("bias", op.bias, {add_norm::width_of(op)}, "one for each column");
  check_floats("out", op.out, op.x.shape(), "the same shape");
  if (add_norm::rows_of(op) > Tensor::max_extent)
    fail("{}: x has shape {}; M times H may be {} at most", name, to_string(op.x.shape()), Tensor::max_extent);
  if (op.eps < 0) fail("{}: eps is {}; it must be 0 or more", name, op.eps);
}

bool has_residual(OpRef op) { return static_cast<const AddNorm*>(op.op)->residual.present(); }

}  // namespace

const Operation& add_norm_operation() {
  using Op = AddNorm;
  static const Operation operation{
      name,
      {{"x", offsetof(Op, x), Role::updated, Rows::up_to_planned, has_residual},
       {"residual", offsetof(Op, residual), Role::optional_input, Rows::up_to_planned},
       {"weight", offsetof(Op, weight), Role::optional_input},
       {"bias", offsetof(Op, bias), Role::optional_input},
       {"gate", offsetof(Op, gate), Role::optional_input, Rows::up_to_planned},
       {"out", offsetof(Op, out), Role::output, Rows::up_to_planned}},
      {{"kind", offsetof(Op, kind), Attribute::Type::choice, {"layer", "rms"}},
       {"eps", offsetof(Op, eps), Attribute::Type::real},
       {"weight_offset", offsetof(Op, weight_offset), Attribute::Type::real}},
      clone_op<Op>,
      check,
      default_output,
      built_variants<Op>(),
  };
  return operation;
}

const Operation& AddNorm::operation() { return add_norm_operation(); }

}  // namespace anywarp
