#include <anywarp/causal_conv.hpp>

#include "kernels/built_variants.hpp"
#include "kernels/sequence_checks.hpp"

namespace anywarp {
namespace {

constexpr const char* name = "causal_conv";

Tensor default_output(const CausalConv& op, std::string_view /*output*/) {
  Argument(name, "x", op.x).has_type({DType::f16, DType::bf16}).has_rank(2, "[T, C]").has_contiguous_rows();
  return {nullptr, op.x.dtype(), op.x.shape(), op.x.device()};
}

void check(const CausalConv& op) {
  const DType half = default_output(op, "out").dtype();
  const std::int64_t channels = op.x.shape(1);
  const Argument x(name, "x", op.x);
  const Argument weight(name, "weight", op.weight);
  weight.has_type({half, DType::f32}).has_rank(2, "[C, W]");
  const std::int64_t taps = op.weight.shape(1);
  weight.has_shape({channels, taps}, x, "one row for each channel");
  if (taps < 2 || taps > 4) fail("{}: weight has {} columns; W must be from 2 to 4", name, taps);
  Argument(name, "state", op.state)
      .has_type({half})
      .has_rank(3, "[S, W - 1, C]")
      .has_shape({op.state.shape(0), taps - 1, channels}, weight, "the last W - 1 inputs of each slot");
  if (op.bias.present())
    Argument(name, "bias", op.bias).has_type({half, DType::f32}).has_shape({channels}, x, "one for each channel");
  Argument(name, "out", op.out).has_type({half}).has_shape(op.x.shape(), x, "the same shape").has_contiguous_rows();
  check_sequences(name, op, x, op.x.shape(0));
}

}  // namespace

const Operation& causal_conv_operation() {
  using Op = CausalConv;
  static const Operation operation{
      name,
      {{"x", offsetof(Op, x), Role::input, Rows::up_to_planned},
       {"weight", offsetof(Op, weight), Role::input},
       {"state", offsetof(Op, state), Role::updated},
       {"cu_seqlens", offsetof(Op, cu_seqlens), Role::input, Rows::up_to_planned},
       {"slots", offsetof(Op, slots), Role::input, Rows::up_to_planned},
       {"bias", offsetof(Op, bias), Role::optional_input},
       {"has_state", offsetof(Op, has_state), Role::optional_input, Rows::up_to_planned},
       {"step_slots", offsetof(Op, step_slots), Role::optional_input, Rows::up_to_planned},
       {"out", offsetof(Op, out), Role::output, Rows::up_to_planned}},
      {{"activation", offsetof(Op, activation), Attribute::Type::choice, {"silu", "none"}}},
      clone_op<Op>,
      check,
      default_output,
      built_variants<Op>(),
      [](const Op& op) { check_sequence_indices(name, op); },
  };
  return operation;
}

const Operation& CausalConv::operation() { return causal_conv_operation(); }

}  // namespace anywarp
