#include <anywarp/quant_gemm.hpp>

#include "core/arguments.hpp"
#include "core/fail.hpp"
#include "kernels/built_variants.hpp"
#include "kernels/quant_gemm/selection.hpp"

namespace anywarp {
namespace {

constexpr const char *product_name = "quant_gemm", *topk_name = "quant_gemm_topk";

void check_operands(const char* name, const QuantGemm& op) {
  const Argument x(name, "x", op.x);
  x.has_type({DType::f16, DType::bf16}).has_rank(2, "[M, K]").has_contiguous_rows();
  const Argument w(name, "w", op.w);
  w.has_type({DType::i8, DType::u8}).has_rank(2, "[N, K], or [N, K/2] for 4 bits").has_contiguous_rows();
  const bool nibbles = op.w.dtype() == DType::u8;
  if (nibbles && op.x.shape(1) % 2 != 0) fail("{}: K is {}; with 4-bit weights it must be even", name, op.x.shape(1));
  w.has_shape({op.w.shape(0), op.x.shape(1) / (nibbles ? 2 : 1)}, x,
              nibbles ? "one byte for each two of its columns, since u8 holds 4-bit weights"
                      : "one column for each of its own");
}

void check_inputs(const char* name, const QuantGemm& op) {
  check_operands(name, op);
  const Argument w(name, "w", op.w);
  const std::initializer_list<DType> float_types{op.x.dtype(), DType::f32};
  if (op.group_size != 0 && op.group_size != 32 && op.group_size != 64 && op.group_size != 128) {
    fail("{}: group_size is {}; it must be 32, 64 or 128, or 0 for one scale a row", name, op.group_size);
  }
  const Argument scale(name, "scale", op.scale);
  scale.has_type(float_types);
  if (op.group_size == 0) {
    scale.has_shape({op.w.shape(0)}, w, "one scale for each row, unless group_size is given");
  } else {
    scale.has_shape({op.w.shape(0), (op.x.shape(1) + op.group_size - 1) / op.group_size}, w,
                    "one scale for each group_size weights of a row, partial groups included");
  }
  if (op.zero.present()) {
    if (op.w.dtype() != DType::u8) fail("{}: zero is for 4-bit weights, and w has type i8", name);
    Argument(name, "zero", op.zero).has_type({DType::u8}).has_shape(op.scale.shape(), scale, "one for each scale");
  }
  if (op.bias.present()) {
    Argument(name, "bias", op.bias)
        .has_type(float_types)
        .has_shape({op.w.shape(0)}, w, "one bias for each row")
        .has_contiguous_rows();
  }
}

void check(const QuantGemm& op) {
  check_inputs(product_name, op);
  const Argument w(product_name, "w", op.w);
  Argument(product_name, "out", op.out)
      .has_type({op.x.dtype(), DType::f32})
      .has_shape({op.x.shape(0), op.w.shape(0)}, w, "one column for each of its rows, and one row for each of x's")
      .has_contiguous_rows();
}

Tensor default_output(const QuantGemm& op, std::string_view /*output*/) {
  check_operands(product_name, op);
  return {nullptr, op.x.dtype(), {op.x.shape(0), op.w.shape(0)}, op.x.device()};
}

void check_topk_inputs(const QuantGemmTopk& op) {
  check_inputs(topk_name, quant_gemm::inputs_of(op));
  if (op.top_k < 1 || op.top_k > 32) fail("{}: top_k is {}; it must be from 1 to 32", topk_name, op.top_k);
  if (op.top_k > op.w.shape(0)) fail("{}: top_k is {}, and w has only {} rows", topk_name, op.top_k, op.w.shape(0));
}

void check_topk(const QuantGemmTopk& op) {
  check_topk_inputs(op);
  const auto check_output = [&](const char* name, const Tensor& output, DType dtype) {
    Argument(topk_name, name, output)
        .has_type({dtype})
        .has_shape({op.x.shape(0), op.top_k}, Argument(topk_name, "x", op.x), "top_k for each of its rows")
        .has_contiguous_rows();
  };
  check_output("values", op.values, DType::f32);
  check_output("indices", op.indices, DType::i32);
}

Tensor default_topk_output(const QuantGemmTopk& op, std::string_view output) {
  check_topk_inputs(op);
  return {nullptr, output == "values" ? DType::f32 : DType::i32, {op.x.shape(0), op.top_k}, op.x.device()};
}

}  // namespace

const Operation& quant_gemm_operation() {
  static const Operation operation{
      product_name,
      {{"x", offsetof(QuantGemm, x), Role::input, Rows::up_to_planned},
       {"w", offsetof(QuantGemm, w), Role::input},
       {"scale", offsetof(QuantGemm, scale), Role::input},
       {"zero", offsetof(QuantGemm, zero), Role::optional_input},
       {"bias", offsetof(QuantGemm, bias), Role::optional_input},
       {"out", offsetof(QuantGemm, out), Role::output, Rows::up_to_planned}},
      {{"group_size", offsetof(QuantGemm, group_size)},
       Attribute::constant_weights(offsetof(QuantGemm, constant_weights))},
      clone_op<QuantGemm>,
      check,
      default_output,
      built_variants<QuantGemm>(),
      /*check_indices=*/nullptr,
      [](const QuantGemm& op) {
        return Sizes{{"m", op.x.shape(0), Size::Reach::up_to},
                     {"n", op.w.shape(0)},
                     {"k", op.x.shape(1)},
                     {"bits", op.w.dtype() == DType::u8 ? 4 : 8},
                     {"group_size", op.group_size}};
      },
  };
  return operation;
}

const Operation& quant_gemm_topk_operation() {
  static const Operation operation{
      topk_name,
      {{"x", offsetof(QuantGemmTopk, x), Role::input, Rows::up_to_planned},
       {"w", offsetof(QuantGemmTopk, w), Role::input},
       {"scale", offsetof(QuantGemmTopk, scale), Role::input},
       {"zero", offsetof(QuantGemmTopk, zero), Role::optional_input},
       {"bias", offsetof(QuantGemmTopk, bias), Role::optional_input},
       {"values", offsetof(QuantGemmTopk, values), Role::output, Rows::up_to_planned},
       {"indices", offsetof(QuantGemmTopk, indices), Role::output, Rows::up_to_planned}},
      {{"group_size", offsetof(QuantGemmTopk, group_size)},
       {"top_k", offsetof(QuantGemmTopk, top_k)},
       Attribute::constant_weights(offsetof(QuantGemmTopk, constant_weights))},
      clone_op<QuantGemmTopk>,
      check_topk,
      default_topk_output,
      built_variants<QuantGemmTopk>(),
  };
  return operation;
}

const Operation& QuantGemm::operation() { return quant_gemm_operation(); }
const Operation& QuantGemmTopk::operation() { return quant_gemm_topk_operation(); }

}  // namespace anywarp
