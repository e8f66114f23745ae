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
  /// Rows `offset + wanted[i]`. It refers to this source and to `wanted`.
  RowSource picked(const std::vector<i64>& wanted, i64 offset = 0) const;
};

/// All of [0, count) if that is no more than `most`. Else that many, with both ends among them.
std::vector<i64> sample_of(i64 count, i64 most = INT64_MAX);

/// Says that `expected` has these rows and columns of an output of this width. All rows are drawn alike, so their
/// largest slack serves for the others.
void mark_sampled(Expected& expected, const std::vector<i64>& rows, const std::vector<i64>& columns, i64 width);

/// value = a · bᵀ and slack = allowance(a) · |b|ᵀ, in double, where `allowance` is applied to each element.
/// Without an `allowance` there is no slack.
Expected reference_product(const RowSource& a, const RowSource& b, i64 depth,
                           const std::function<double(double)>& allowance);

/// c in the bound c · Σ|terms| of sums that are kept in f32.
inline constexpr double f32_sum_tolerance = 0x1p-16;

/// c where an operand is rounded to half on its way into an MMA.
inline double rounded_operand_tolerance(DType half) { return half == DType::f16 ? 0x1p-9 : 0x1p-7; }

/// For sums of `terms` terms that all have one sign, and for no others. An MMA truncates each term to the last of its
/// accumulator's `fraction_bits`, and these losses then add up instead of cancelling.
void allow_for_one_sign(Expected& sums, i64 terms, int fraction_bits = 23);

/// From 0 to 1, evenly, for a value that was drawn from the standard normal distribution.
inline double uniform_of(double drawn) { return std::erfc(-drawn / M_SQRT2) / 2; }

/// What each of an MMA's operands of type `half` may add to a sum's error, for a partner of magnitude 1.
std::function<double(double)> half_allowance(DType half, double tolerance = f32_sum_tolerance);

}  // namespace anywarp::conformance
