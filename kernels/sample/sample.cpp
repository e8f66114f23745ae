#include <anywarp/sample.hpp>

#include "core/arguments.hpp"
#include "core/fail.hpp"
#include "kernels/built_variants.hpp"

namespace anywarp {
namespace {

constexpr const char* name = "sample";

/// The kernels count tokens in floats.
constexpr std::int64_t max_vocabulary = 1 << 24;

Tensor default_output(const Sample& op, std::string_view /*output*/) {
  Argument(name, "logits", op.logits)
      .has_type({DType::f16, DType::bf16, DType::f32})
      .has_rank(2, "[B, V]")
      .has_contiguous_rows();
  return {nullptr, DType::i32, {op.logits.shape(0)}, op.logits.device()};
}

void check(const Sample& op) {
  const Dims rows = default_output(op, "tokens").shape();
  if (op.logits.shape(1) < 1 || op.logits.shape(1) > max_vocabulary)
    fail("{}: logits has {} columns; V must be from 1 to {}", name, op.logits.shape(1), max_vocabulary);
  const Argument logits(name, "logits", op.logits);
  const auto check_vector = [&](const char* own, const Tensor& tensor, std::initializer_list<DType> types) {
    if (tensor.present()) Argument(name, own, tensor).has_type(types).has_shape(rows, logits, "one for each row");
  };
  check_vector("uniform", op.uniform, {DType::f32});
  check_vector("temperature", op.temperature, {DType::f32});
  check_vector("top_k", op.top_k, {DType::i32, DType::i64});
  check_vector("top_p", op.top_p, {DType::f32});
  check_vector("min_p", op.min_p, {DType::f32});
  check_vector("tokens", op.tokens, {DType::i32});
}

}  // namespace

const Operation& sample_operation() {
  static const Operation operation{
      name,
      {{"logits", offsetof(Sample, logits), Role::input, Rows::up_to_planned},
       {"uniform", offsetof(Sample, uniform), Role::input, Rows::up_to_planned},
       {"temperature", offsetof(Sample, temperature), Role::optional_input, Rows::up_to_planned},
       {"top_k", offsetof(Sample, top_k), Role::optional_input, Rows::up_to_planned},
       {"top_p", offsetof(Sample, top_p), Role::optional_input, Rows::up_to_planned},
       {"min_p", offsetof(Sample, min_p), Role::optional_input, Rows::up_to_planned},
       {"tokens", offsetof(Sample, tokens), Role::output, Rows::up_to_planned}},
      {},
      clone_op<Sample>,
      check,
      default_output,
      built_variants<Sample>(),
  };
  return operation;
}

const Operation& Sample::operation() { return sample_operation(); }

}  // namespace anywarp
