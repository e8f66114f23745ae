#pragma once

// The matrix product of every GEMM's reference.

#include <cmath>

#include "tests/conformance/case.hpp"

namespace anywarp::conformance {

/// A matrix that is made a row at a time, since a head's weights would take 6 GB in double.
struct RowSource {
  i64 rows = 0;
  std::function<void(i64 row, double* values)> read;

  /// A stack of matrices gives their rows one after another.
  static RowSource of(const Array& matrix);
};

/// value = a · bᵀ and slack = allowance(a) · |b|ᵀ, in double, where `allowance` is applied to each element.
/// Without an `allowance` there is no slack.
Expected reference_product(const RowSource& a, const RowSource& b, i64 depth,
                           const std::function<double(double)>& allowance);

/// c in the bound c · Σ|terms| of sums that are kept in f32.
inline constexpr double f32_sum_tolerance = 0x1p-16;

/// For sums of `terms` terms that all have one sign, and for no others. An MMA truncates each term to the last of its
/// accumulator's `fraction_bits`, and these losses then add up instead of cancelling.
void allow_for_one_sign(Expected& sums, i64 terms, int fraction_bits = 23);

/// From 0 to 1, evenly, for a value that was drawn from the standard normal distribution.
inline double uniform_of(double drawn) { return std::erfc(-drawn / M_SQRT2) / 2; }

/// What each of a matrix unit's operands of type `half` may add to an f32 sum's error, for a partner of magnitude 1.
std::function<double(double)> half_allowance(DType half);

}  // namespace anywarp::conformance
