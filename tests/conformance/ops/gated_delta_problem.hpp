#pragma once

#include "tests/conformance/ops/ragged_batch.hpp"

namespace anywarp::conformance {

struct DeltaInputs {
  Array q, k, v, a, b, a_log, dt_bias, state, out;
};

struct DeltaSetup {
  RaggedBatch batch;
  i64 key_heads = 1, heads = 2, key_size = 32, value_size = 16;
  DType half = DType::bf16, gates = DType::bf16, parameters = DType::f32;
  i64 grain = 0;  // Above 0: random strides, in multiples of this.
  bool normalize = true;
  std::optional<float> scale;
  /// Changes the values that were drawn.
  std::function<void(const DeltaInputs&)> edit;

  Problem problem() const;
};

}  // namespace anywarp::conformance
