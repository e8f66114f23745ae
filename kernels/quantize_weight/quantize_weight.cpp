#include <anywarp/quantize_weight.hpp>

#include "core/arguments.hpp"
#include "core/fail.hpp"
#include "kernels/built_variants.hpp"

namespace anywarp {
namespace {

constexpr const char* name = "quantize_weight";

Tensor default_output(const QuantizeWeight& op, std::string_view output) {
  if (op.bits != 8 && op.bits != 4) fail("{}: bits is {}; it must be 8 or 4", name, op.bits);
  if (op.bits == 8 ? op.group_size != 0 : op.group_size != 32 && op.group_size != 64 && op.group_size != 128) {
    fail("{}: group_size is {}; it must be 32, 64 or 128 for 4 bits, and 0 for 8", name, op.group_size);
  }
  Argument(name, "w", op.w).has_type({DType::f16, DType::bf16, DType::f32}).has_rank(2, "[N, K]").has_contiguous_rows();
  const std::int64_t n = op.w.shape(0);
  const std::int64_t k = op.w.shape(1);
  const auto made = [&](DType dtype, const Dims& shape) { return Tensor(nullptr, dtype, shape, op.w.device()); };
  if (op.bits == 8)
    return output == "q" ? made(DType::i8, {n, k}) : output == "scale" ? made(DType::f32, {n}) : Tensor();
  if (k % 2 != 0) fail("{}: K is {}; for 4 bits it must be even", name, k);
  if (output == "q") return made(DType::u8, {n, k / 2});
  return made(output == "scale" ? DType::f32 : DType::u8, {n, (k + op.group_size - 1) / op.group_size});
}

void check(const QuantizeWeight& op) {
  const auto check_output = [&](const char* own, const Tensor& tensor, const char* reason) {
    const Tensor needed = default_output(op, own);
    if (tensor.present() != needed.present())
      fail("{}: the output {} goes with 4 bits, and only with those", name, own);
    if (!needed.present()) return;
    Argument(name, own, tensor).has_type({needed.dtype()}).has_shape(needed.shape(), Argument(name, "w", op.w), reason);
  };
  check_output("q", op.q, op.bits == 8 ? "one byte for each weight" : "one byte for each two weights");
  check_output("scale", op.scale, op.bits == 8 ? "one scale for each row" : "one scale for each group");
  check_output("zero", op.zero, "one for each group");
  Argument(name, "q", op.q).has_contiguous_rows();
}

}  // namespace

const Operation& quantize_weight_operation() {
  static const Operation operation{
      name,
      {{"w", offsetof(QuantizeWeight, w), Role::input},
       {"q", offsetof(QuantizeWeight, q), Role::output},
       {"scale", offsetof(QuantizeWeight, scale), Role::output},
       {"zero", offsetof(QuantizeWeight, zero), Role::optional_output}},
      {{"bits", offsetof(QuantizeWeight, bits)}, {"group_size", offsetof(QuantizeWeight, group_size)}},
      clone_op<QuantizeWeight>,
      check,
      default_output,
      built_variants<QuantizeWeight>(),
  };
  return operation;
}

const Operation& QuantizeWeight::operation() { return quantize_weight_operation(); }

}  // namespace anywarp
