#include <anywarp/quantize_weight.hpp>

#include "core/arguments.hpp"
#include "core/fail.hpp"
#include "kernels/built_variants.hpp"

namespace anywarp {
namespace {

constexpr const char* name = "quantize_weight";

void check_input(const QuantizeWeight& op) {
  if (op.bits != 8) fail("{}: bits is {}; it must be 8", name, op.bits);
  Argument(name, "w", op.w).has_type({DType::f16, DType::bf16, DType::f32}).has_rank(2, "[N, K]").has_contiguous_rows();
}

void check(const QuantizeWeight& op) {
  check_input(op);
  const Argument w(name, "w", op.w);
  Argument(name, "q", op.q)
      .has_type({DType::i8})
      .has_shape(op.w.shape(), w, "one byte for each weight")
      .has_contiguous_rows();
  Argument(name, "scale", op.scale).has_type({DType::f32}).has_shape({op.w.shape(0)}, w, "one scale for each row");
}

Tensor default_output(const QuantizeWeight& op, std::string_view output) {
  check_input(op);
  if (output == "q") return {nullptr, DType::i8, op.w.shape(), op.w.device()};
  return {nullptr, DType::f32, {op.w.shape(0)}, op.w.device()};
}

}  // namespace

const Operation& quantize_weight_operation() {
  static const Operation operation{
      name,
      {{"w", offsetof(QuantizeWeight, w), Role::input},
       {"q", offsetof(QuantizeWeight, q), Role::output},
       {"scale", offsetof(QuantizeWeight, scale), Role::output}},
      {{"bits", offsetof(QuantizeWeight, bits)}},
      clone_op<QuantizeWeight>,
      check,
      default_output,
      built_variants<QuantizeWeight>(),
  };
  return operation;
}

const Operation& QuantizeWeight::operation() { return quantize_weight_operation(); }

}  // namespace anywarp
