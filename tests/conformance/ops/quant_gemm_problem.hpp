#pragma once

// quant_gemm's data and its reference.

#include "tests/conformance/case.hpp"

namespace anywarp::conformance {

struct QuantGemmData {
  Array x, w, scale, bias;
  bool one_sign = false;  // Whether no element of x or w is negative.
  DType out_type = DType::f32;
  Placement x_place, w_place, scale_place, out_place;

  /// Normal tokens, and weights that use every byte value.
  static QuantGemmData random(DType half, i64 m, i64 n, i64 k, std::uint64_t seed);

  Problem problem() const;
};

/// A language-model head: weights of 0.02 · normal, quantised, and tokens of 0.1 · normal. Its measures are the
/// largest error against the dequantised product, how often the argmax is that of the unquantised product, and how
/// often it would be in exact arithmetic on the quantised weights.
Problem head_problem(DType half, i64 m, i64 n, i64 k);

/// 4-bit weights in groups of 128.
Case nibble_benchmark(i64 m, i64 n, i64 k, Suite suite);

std::vector<Case> grouped_quant_gemm_cases();

}  // namespace anywarp::conformance
