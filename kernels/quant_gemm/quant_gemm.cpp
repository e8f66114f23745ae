#include <anywarp/quant_gemm.hpp>

#include "core/arguments.hpp"
#include "kernels/built_variants.hpp"

namespace anywarp {
namespace {

constexpr const char* name = "quant_gemm";

void check_operands(const QuantGemm& op) {
  const Argument x(name, "x", op.x);
  x.has_type({DType::f16, DType::bf16}).has_rank(2, "[M, K]").has_contiguous_rows();
  const Argument w(name, "w", op.w);
  w.has_type({DType::i8}).has_rank(2, "[N, K]").has_contiguous_rows();
  w.has_shape({op.w.shape(0), op.x.shape(1)}, x, "one column for each of its own");
}

void check(const QuantGemm& op) {
  check_operands(op);
  const Argument w(name, "w", op.w);
  const std::initializer_list<DType> float_types{op.x.dtype(), DType::f32};
  Argument(name, "scale", op.scale).has_type(float_types).has_shape({op.w.shape(0)}, w, "one scale for each row");
  if (op.bias.present()) {
    Argument(name, "bias", op.bias)
        .has_type(float_types)
        .has_shape({op.w.shape(0)}, w, "one bias for each row")
        .has_contiguous_rows();
  }
  Argument(name, "out", op.out)
      .has_type(float_types)
      .has_shape({op.x.shape(0), op.w.shape(0)}, w, "one column for each of its rows, and one row for each of x's")
      .has_contiguous_rows();
}

Tensor default_output(const QuantGemm& op, std::string_view /*output*/) {
  check_operands(op);
  return {nullptr, op.x.dtype(), {op.x.shape(0), op.w.shape(0)}, op.x.device()};
}

}  // namespace

const Operation& quant_gemm_operation() {
  static const Operation operation{
      name,
      {{"x", offsetof(QuantGemm, x), Role::input, Rows::up_to_planned},
       {"w", offsetof(QuantGemm, w), Role::input},
       {"scale", offsetof(QuantGemm, scale), Role::input},
       {"bias", offsetof(QuantGemm, bias), Role::optional_input},
       {"out", offsetof(QuantGemm, out), Role::output, Rows::up_to_planned}},
      /*attributes=*/{},
      clone_op<QuantGemm>,
      check,
      default_output,
      built_variants<QuantGemm>(),
      /*check_indices=*/nullptr,
      [](const QuantGemm& op) {
        return Sizes{{"m", op.x.shape(0), Size::Reach::up_to}, {"n", op.w.shape(0)}, {"k", op.x.shape(1)}};
      },
  };
  return operation;
}

const Operation& QuantGemm::operation() { return quant_gemm_operation(); }

}  // namespace anywarp
