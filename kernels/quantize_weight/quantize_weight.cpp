#include <anywarp/quantize_weight.hpp>

#include "core/arguments.hpp"
#include "core/fail.hpp"
#include "kernels/built_variants.hpp"
#include "kernels/quantize_weight/problem.hpp"

namespace anywarp {
namespace {

using quantize_weight::group_size_of;
using quantize_weight::has_groups;

constexpr const char* name = "quantize_weight";

void check_attributes(const QuantizeWeight& op) {
  if (op.bits != 8 && op.bits != 4) fail("{}: bits is {}; it must be 8 or 4", name, op.bits);
  const int size = op.group_size;
  if (op.format != QuantFormat::integer) {
    if (size != 0 && size != group_size_of(op))
      fail("{}: group_size is {}; it must be 32 for MXFP4 and 16 for NVFP4, or be left out", name, size);
  } else if (op.bits == 8 ? size != 0 : size != 32 && size != 64 && size != 128) {
    fail("{}: group_size is {}; it must be 32, 64 or 128 for 4 bits, and 0 for 8", name, size);
  }
}

/// Absent for an output that the format does not have.
Tensor default_output(const QuantizeWeight& op, std::string_view output) {
  check_attributes(op);
  Argument(name, "w", op.w).has_type({DType::f16, DType::bf16, DType::f32}).has_rank(2, "[N, K]").has_contiguous_rows();
  const i64 n = op.w.shape(0);
  const i64 k = op.w.shape(1);
  const auto made = [&](DType dtype, const Dims& shape) { return Tensor(nullptr, dtype, shape, op.w.device()); };
  if (!has_groups(op))
    return output == "q" ? made(DType::i8, {n, k}) : output == "scale" ? made(DType::f32, {n}) : Tensor();
  if (k % 2 != 0) fail("{}: K is {}; for 4 bits it must be even", name, k);
  const bool is_integer = op.format == QuantFormat::integer;
  const bool is_nvfp4 = op.format == QuantFormat::nvfp4;
  const Dims groups{n, ceil_div<i64>(k, group_size_of(op))};
  if (output == "q") return made(is_integer ? DType::u8 : DType::fp4, {n, k / 2});
  if (output == "scale") return made(is_integer ? DType::f32 : is_nvfp4 ? DType::fp8 : DType::e8m0, groups);
  if (output == "zero") return is_integer ? made(DType::u8, groups) : Tensor();
  return is_nvfp4 ? made(DType::f32, {n}) : Tensor();
}

void check(const QuantizeWeight& op) {
  const auto check_output = [&](const char* own, const Tensor& tensor, const char* reason, const char* formats = "") {
    const Tensor needed = default_output(op, own);
    if (tensor.present() != needed.present()) fail("{}: the output {} goes with {}", name, own, formats);
    if (!needed.present()) return;
    Argument(name, own, tensor).has_type({needed.dtype()}).has_shape(needed.shape(), Argument(name, "w", op.w), reason);
  };
  check_output("q", op.q, has_groups(op) ? "one byte for each two weights" : "one byte for each weight");
  check_output("scale", op.scale, has_groups(op) ? "one scale for each group" : "one scale for each row");
  check_output("zero", op.zero, "one for each group", "4-bit integers, and only with those");
  check_output("channel_scale", op.channel_scale, "one for each row", "NVFP4, and only with that");
  Argument(name, "q", op.q).has_contiguous_rows();
}

}  // namespace

const Operation& quantize_weight_operation() {
  static const Operation operation{
      name,
      {{"w", offsetof(QuantizeWeight, w), Role::input},
       {"q", offsetof(QuantizeWeight, q), Role::output},
       {"scale", offsetof(QuantizeWeight, scale), Role::output},
       {"zero", offsetof(QuantizeWeight, zero), Role::optional_output},
       {"channel_scale", offsetof(QuantizeWeight, channel_scale), Role::optional_output}},
      {{"bits", offsetof(QuantizeWeight, bits)},
       {"group_size", offsetof(QuantizeWeight, group_size)},
       {"format", offsetof(QuantizeWeight, format), Attribute::Type::choice, {"int", "mxfp4", "nvfp4"}}},
      clone_op<QuantizeWeight>,
      check,
      default_output,
      built_variants<QuantizeWeight>(),
  };
  return operation;
}

const Operation& QuantizeWeight::operation() { return quantize_weight_operation(); }

}  // namespace anywarp
