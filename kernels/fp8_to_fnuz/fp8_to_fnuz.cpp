#include <anywarp/fp8_to_fnuz.hpp>

#include "backends/numeric.hpp"
#include "core/arguments.hpp"
#include "kernels/built_variants.hpp"

namespace anywarp {
namespace {

constexpr const char* name = "fp8_to_fnuz";

void check(const Fp8ToFnuz& op) {
  const int rank = op.b.rank() == 3 ? 3 : 2;
  const Argument b(name, "b", op.b);
  b.has_type({DType::fp8}).has_rank(rank, "[N, K] or [G, N, K]").has_contiguous_rows();
  Dims scales = op.b.shape();
  for (const int axis : {rank - 2, rank - 1}) scales[axis] = ceil_div<i64>(scales[axis], 128);
  const char* reason = "one scale for each 128 x 128 block, partial ones included";
  Argument(name, "b_scale", op.b_scale).has_type({DType::f32}).has_shape(scales, b, reason);
  Argument(name, "scale", op.scale).has_type({DType::f32}).has_shape(scales, b, reason);
  Argument(name, "q", op.q)
      .has_type({DType::fp8_fnuz})
      .has_shape(op.b.shape(), b, "one byte for each of its own")
      .has_contiguous_rows();
}

Tensor default_output(const Fp8ToFnuz& op, std::string_view output) {
  if (output == "q") return {nullptr, DType::fp8_fnuz, op.b.shape(), op.b.device()};
  return {nullptr, DType::f32, op.b_scale.shape(), op.b.device()};
}

}  // namespace

const Operation& fp8_to_fnuz_operation() {
  static const Operation operation{
      name,
      {{"b", offsetof(Fp8ToFnuz, b), Role::input},
       {"b_scale", offsetof(Fp8ToFnuz, b_scale), Role::input},
       {"q", offsetof(Fp8ToFnuz, q), Role::output},
       {"scale", offsetof(Fp8ToFnuz, scale), Role::output}},
      /*attributes=*/{},
      clone_op<Fp8ToFnuz>,
      check,
      default_output,
      built_variants<Fp8ToFnuz>(),
  };
  return operation;
}

const Operation& Fp8ToFnuz::operation() { return fp8_to_fnuz_operation(); }

}  // namespace anywarp
