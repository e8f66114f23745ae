#pragma once

#include <Eigen/Core>

#include "tests/conformance/parallel.hpp"

namespace anywarp::conformance {

/// The reference of quantize_weight: replaces a row by its bytes' values, and returns its scale.
/// A quotient of two floats, computed in double and then rounded to float, is the float quotient.
inline double quantize_row(double* values, i64 count) {
  Eigen::Map<Eigen::ArrayXd> row(values, count);
  const double largest = count > 0 ? row.abs().maxCoeff<Eigen::PropagateNaN>() : 0;
  const double scale = std::max(static_cast<float>(largest / 127), 1e-12F);
  row = (row / scale).cast<float>().rint().cast<double>();
  row = row.isNaN().select(0, row.max(-127).min(127));
  return scale;
}

}  // namespace anywarp::conformance
