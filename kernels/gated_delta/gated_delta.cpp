#include <anywarp/gated_delta.hpp>

#include "kernels/built_variants.hpp"
#include "kernels/sequence_checks.hpp"

namespace anywarp {
namespace {

constexpr const char* name = "gated_delta";

Tensor default_output(const GatedDelta& op, std::string_view /*output*/) {
  Argument(name, "q", op.q).has_type({DType::f16, DType::bf16}).has_rank(3, "[T, Hk, Dk]").has_contiguous_rows();
  Argument(name, "v", op.v).has_type({op.q.dtype()}).has_rank(3, "[T, Hv, Dv]").has_contiguous_rows();
  return {nullptr, op.v.dtype(), op.v.shape(), op.v.device()};
}

void check_head_size(const char* own, const Tensor& tensor) {
  if (const std::int64_t size = tensor.shape(2); size % 16 != 0 || size < 16 || size > 256)
    fail("{}: {} has heads of size {}; it must be a multiple of 16, from 16 to 256", name, own, size);
}

void check(const GatedDelta& op) {
  const DType half = default_output(op, "out").dtype();
  const std::int64_t tokens = op.q.shape(0);
  const std::int64_t heads = op.v.shape(1);
  const Argument q(name, "q", op.q);
  const Argument v(name, "v", op.v);
  check_head_size("q", op.q);
  check_head_size("v", op.v);
  Argument(name, "k", op.k).has_type({half}).has_shape(op.q.shape(), q, "the same shape").has_contiguous_rows();
  v.has_shape({tokens, heads, op.v.shape(2)}, q, "the same tokens");
  if (heads > 0 && (op.q.shape(1) == 0 || heads % op.q.shape(1) != 0))
    fail("{}: v has {} heads, which is not a multiple of the {} that q and k have", name, heads, op.q.shape(1));
  Argument(name, "a", op.a).has_type({half, DType::f32}).has_shape({tokens, heads}, v, "one for each token and head");
  Argument(name, "b", op.b).has_type({half, DType::f32}).has_shape({tokens, heads}, v, "one for each token and head");
  Argument(name, "a_log", op.a_log).has_type({half, DType::f32}).has_shape({heads}, v, "one for each head");
  Argument(name, "dt_bias", op.dt_bias).has_type({half, DType::f32}).has_shape({heads}, v, "one for each head");
  Argument(name, "state", op.state)
      .has_type({DType::f32})
      .has_rank(4, "[S, Hv, Dv, Dk]")
      .has_shape({op.state.shape(0), heads, op.v.shape(2), op.q.shape(2)}, v, "which is [S, Hv, Dv, Dk] with q's Dk")
      .has_contiguous_rows();
  Argument(name, "out", op.out).has_type({half}).has_shape(op.v.shape(), v, "the same shape").has_contiguous_rows();
  check_sequences(name, op, q, tokens);
}

}  // namespace

const Operation& gated_delta_operation() {
  using Op = GatedDelta;
  static const Operation operation{
      name,
      {{"q", offsetof(Op, q), Role::input, Rows::up_to_planned},
       {"k", offsetof(Op, k), Role::input, Rows::up_to_planned},
       {"v", offsetof(Op, v), Role::input, Rows::up_to_planned},
       {"a", offsetof(Op, a), Role::input, Rows::up_to_planned},
       {"b", offsetof(Op, b), Role::input, Rows::up_to_planned},
       {"a_log", offsetof(Op, a_log), Role::input},
       {"dt_bias", offsetof(Op, dt_bias), Role::input},
       {"state", offsetof(Op, state), Role::updated},
       {"cu_seqlens", offsetof(Op, cu_seqlens), Role::input, Rows::up_to_planned},
       {"slots", offsetof(Op, slots), Role::input, Rows::up_to_planned},
       {"has_state", offsetof(Op, has_state), Role::optional_input, Rows::up_to_planned},
       {"step_slots", offsetof(Op, step_slots), Role::optional_input, Rows::up_to_planned},
       {"out", offsetof(Op, out), Role::output, Rows::up_to_planned}},
      {{"scale", offsetof(Op, scale), Attribute::Type::optional_real},
       {"normalize", offsetof(Op, normalize), Attribute::Type::flag, {"false", "true"}}},
      clone_op<Op>,
      check,
      default_output,
      built_variants<Op>(),
      [](const Op& op) { check_sequence_indices(name, op); },
  };
  return operation;
}

const Operation& GatedDelta::operation() { return gated_delta_operation(); }

}  // namespace anywarp
