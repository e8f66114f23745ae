#include <anywarp/quant_gemm.hpp>

#include "core/arguments.hpp"
#include "core/fail.hpp"
#include "kernels/built_variants.hpp"

namespace anywarp {
namespace {

constexpr const char* name = "quant_gemm";

void check_operands(const QuantGemm& op) {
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

void check(const QuantGemm& op) {
  check_operands(op);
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
       {"zero", offsetof(QuantGemm, zero), Role::optional_input},
       {"bias", offsetof(QuantGemm, bias), Role::optional_input},
       {"out", offsetof(QuantGemm, out), Role::output, Rows::up_to_planned}},
      {{"group_size", offsetof(QuantGemm, group_size)}},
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

const Operation& QuantGemm::operation() { return quant_gemm_operation(); }

}  // namespace anywarp
