#include <anywarp/quantize_fp8.hpp>

#include "backends/numeric.hpp"
#include "core/arguments.hpp"
#include "core/fail.hpp"
#include "kernels/built_variants.hpp"

namespace anywarp {
namespace {

constexpr const char* name = "quantize_fp8";

/// Checks the input, and gives the scales' shape.
Dims scale_shape(const QuantizeFp8& op) {
  if (op.block_rows != 1 && op.block_rows != 128)
    fail("{}: block_rows is {}; it must be 1 or 128", name, op.block_rows);
  const int rank = op.x.rank() == 3 ? 3 : 2;
  Argument(name, "x", op.x)
      .has_type({DType::f16, DType::bf16, DType::f32})
      .has_rank(rank, "[R, C] or [G, R, C]")
      .has_contiguous_rows();
  Dims shape = op.x.shape();
  shape[rank - 2] = ceil_div<i64>(shape[rank - 2], op.block_rows);
  shape[rank - 1] = ceil_div<i64>(shape[rank - 1], 128);
  return shape;
}

void check(const QuantizeFp8& op) {
  const Argument x(name, "x", op.x);
  Argument(name, "scale", op.scale)
      .has_shape(scale_shape(op), x, "one scale for each block of block_rows x 128, partial ones included")
      .has_type({DType::f32});
  Argument(name, "q", op.q)
      .has_type({DType::fp8})
      .has_shape(op.x.shape(), x, "one byte for each value")
      .has_contiguous_rows();
}

Tensor default_output(const QuantizeFp8& op, std::string_view output) {
  const Dims scales = scale_shape(op);
  return output == "q" ? Tensor(nullptr, DType::fp8, op.x.shape(), op.x.device())
                       : Tensor(nullptr, DType::f32, scales, op.x.device());
}

}  // namespace

const Operation& quantize_fp8_operation() {
  static const Operation operation{
      name,
      {{"x", offsetof(QuantizeFp8, x), Role::input, Rows::up_to_planned},
       {"q", offsetof(QuantizeFp8, q), Role::output, Rows::up_to_planned},
       {"scale", offsetof(QuantizeFp8, scale), Role::output, Rows::up_to_planned}},
      {{"block_rows", offsetof(QuantizeFp8, block_rows)}},
      clone_op<QuantizeFp8>,
      check,
      default_output,
      built_variants<QuantizeFp8>(),
  };
  return operation;
}

const Operation& QuantizeFp8::operation() { return quantize_fp8_operation(); }

}  // namespace anywarp
