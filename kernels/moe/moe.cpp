#include "kernels/built_variants.hpp"
#include "kernels/moe/layer.hpp"

namespace anywarp {
namespace {

constexpr const char* name = "moe";
constexpr i64 most_experts = 65536, most_choices = 1024, most_columns = 1 << 16;

Tensor default_output(const Moe& op, std::string_view /*output*/) {
  Argument(name, "x", op.x).has_type({DType::f16, DType::bf16}).has_rank(2, "[T, H]").has_contiguous_rows();
  return {nullptr, op.x.dtype(), op.x.shape(), op.x.device()};
}

void check_weights(const Moe& op, bool is_up) {
  const gemm::Names names =
      is_up ? gemm::Names{name, "x", "up", "up_scale", "up_zero", "up_channel_scale", "up_bias"}
            : gemm::Names{name, "x", "down", "down_scale", "down_zero", "down_channel_scale", "down_bias"};
  gemm::Operands own = moe::weights_of(op, is_up);
  const Argument w(name, names.w, own.w);
  if (own.w.dtype() != DType::fp8_fnuz || !build().platform.has_fnuz)
    w.has_type({op.x.dtype(), DType::i8, DType::u8, DType::fp8, DType::fp4});
  w.has_rank(3, is_up ? "[E, 2F, H]" : "[E, H, F]").has_contiguous_rows();
  if (op.up.shape(1) % 2 != 0)
    fail("{}: up has {} rows; it must have an even number, the gate's and then as many more", name, op.up.shape(1));

  const i64 hidden = op.x.shape(1), k = is_up ? hidden : op.up.shape(1) / 2;
  const bool nibbles = bits_of(own.format) == 4;
  if (nibbles && k % 2 != 0) fail("{}: {} is {}; with 4-bit weights it must be even", name, is_up ? "H" : "F", k);
  w.has_shape({op.up.shape(0), is_up ? op.up.shape(1) : hidden, nibbles ? k / 2 : k},
              is_up ? Argument(name, "x", op.x) : Argument(name, "up", op.up),
              is_up ? "H weights in each row" : "the same E, and H rows of F weights");
  own.x = Tensor(nullptr, op.x.dtype(), {0, k}, op.x.device());
  if (own.format != gemm::Format::half) {
    if (!own.scale.present()) fail("{}: the input {} is missing, and {} is quantised", name, names.scale, names.w);
    check_scales(names, own);
  } else if (own.scale.present() || own.zero.present() || own.channel_scale.present()) {
    fail("{}: {} has type {}, which takes no scale or zero", name, names.w, to_string(own.w.dtype()));
  }
  check_channels(names, own, {op.x.dtype(), DType::f32});
}

void check(const Moe& op) {
  const Dims shape = default_output(op, "out").shape();
  const Argument x(name, "x", op.x), ids(name, "expert_ids", op.expert_ids);
  check_weights(op, /*is_up=*/true);
  check_weights(op, /*is_up=*/false);
  ids.has_type({DType::i32, DType::i64}).has_rank(2, "[T, top_k]").has_contiguous_rows();
  ids.has_shape({shape[0], op.expert_ids.shape(1)}, x, "one row for each of its own");
  Argument(name, "expert_weights", op.expert_weights)
      .has_type({DType::f32, op.x.dtype()})
      .has_shape(op.expert_ids.shape(), ids, "one for each id")
      .has_contiguous_rows();
  const auto check_limit = [](const char* size, i64 value, i64 most) {
    if (value > most) fail("{}: {} is {}; it must be at most {}", name, size, value, most);
  };
  check_limit("E", op.up.shape(0), most_experts);
  check_limit("top_k", op.expert_ids.shape(1), most_choices);
  check_limit("H", shape[1], most_columns);
  check_limit("F", op.up.shape(1) / 2, most_columns);

  const auto check_like_x = [&](const char* own, const Tensor& tensor) {
    Argument(name, own, tensor).has_type({op.x.dtype()}).has_shape(shape, x, "the same shape").has_contiguous_rows();
  };
  check_like_x("out", op.out);
  if (op.shared.present()) check_like_x("shared", op.shared);
  if (op.shared_gate.present()) {
    if (!op.shared.present()) fail("{}: shared_gate is given without shared", name);
    Argument(name, "shared_gate", op.shared_gate)
        .has_type({DType::f32, op.x.dtype()})
        .has_shape({shape[0]}, x, "one for each row");
  }
  if (!(op.limit > 0)) fail("{}: limit is {}; it must be above 0", name, op.limit);
}

}  // namespace

const Operation& moe_operation() {
  constexpr Rows tokens = Rows::up_to_planned;
  static const Operation operation{
      name,
      {{"x", offsetof(Moe, x), Role::input, tokens},
       {"up", offsetof(Moe, up), Role::input},
       {"down", offsetof(Moe, down), Role::input},
       {"expert_ids", offsetof(Moe, expert_ids), Role::input, tokens},
       {"expert_weights", offsetof(Moe, expert_weights), Role::input, tokens},
       {"up_scale", offsetof(Moe, up_scale), Role::optional_input},
       {"up_zero", offsetof(Moe, up_zero), Role::optional_input},
       {"up_channel_scale", offsetof(Moe, up_channel_scale), Role::optional_input},
       {"up_bias", offsetof(Moe, up_bias), Role::optional_input},
       {"down_scale", offsetof(Moe, down_scale), Role::optional_input},
       {"down_zero", offsetof(Moe, down_zero), Role::optional_input},
       {"down_channel_scale", offsetof(Moe, down_channel_scale), Role::optional_input},
       {"down_bias", offsetof(Moe, down_bias), Role::optional_input},
       {"shared", offsetof(Moe, shared), Role::optional_input, tokens},
       {"shared_gate", offsetof(Moe, shared_gate), Role::optional_input, tokens},
       {"out", offsetof(Moe, out), Role::output, tokens}},
      {{"activation", offsetof(Moe, activation), Attribute::Type::choice, {"silu", "gelu", "gelu_tanh", "swiglu_oai"}},
       {"limit", offsetof(Moe, limit), Attribute::Type::real},
       {"group_size", offsetof(Moe, group_size)},
       {"first_expert", offsetof(Moe, first_expert)},
       {"fp8_activations", offsetof(Moe, fp8_activations), Attribute::Type::flag, {"false", "true"}}},
      clone_op<Moe>,
      check,
      default_output,
      built_variants<Moe>(),
  };
  return operation;
}

const Operation& Moe::operation() { return moe_operation(); }

}  // namespace anywarp
