#include "tests/conformance/product.hpp"

#include <Eigen/Core>

namespace anywarp::conformance {
namespace {

using Matrix = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

Matrix read_rows(const RowSource& source, i64 begin, i64 end, i64 depth) {
  Matrix rows(end - begin, depth);
  for (i64 row = begin; row < end && depth > 0; ++row) source.read(row, rows.row(row - begin).data());
  return rows;
}

}  // namespace

RowSource RowSource::of(const Array& matrix) {
  const Dims& shape = matrix.shape();
  const i64 depth = shape[shape.rank() - 1];
  return {shape.rank() == 3 ? shape[0] * shape[1] : shape[0],
          [matrix, depth](i64 row, double* values) { matrix.read(row * depth, depth, values); }};
}

Expected reference_product(const RowSource& a, const RowSource& b, i64 depth,
                           const std::function<double(double)>& allowance) {
  const Matrix left = read_rows(a, 0, a.rows, depth);
  const Matrix allowed = allowance ? Matrix(left.unaryExpr(allowance)) : Matrix();
  Expected expected;
  expected.value.resize(a.rows * b.rows);
  expected.slack.resize(allowance ? expected.value.size() : 0);
  parallel_ranges(b.rows, a.rows > 64 ? 256 : 32, [&](i64 begin, i64 end) {
    Matrix right = read_rows(b, begin, end, depth);
    Matrix block(a.rows, end - begin);
    const auto multiply_into = [&](const Matrix& factor, auto& target) {
      block.noalias() = factor * right.transpose();
      for (i64 m = 0; m < a.rows; ++m) std::copy_n(block.row(m).data(), end - begin, &target[m * b.rows + begin]);
    };
    multiply_into(left, expected.value);
    if (!allowance) return;
    right = right.cwiseAbs();
    multiply_into(allowed, expected.slack);
  });
  return expected;
}

void allow_for_one_sign(Expected& sums, i64 terms, int fraction_bits) {
  const double share = std::ldexp(terms, -fraction_bits);
  for (std::size_t i = 0; i < sums.slack.size(); ++i)
    sums.slack[i] += static_cast<float>(share * std::abs(sums.value[i]));
}

std::function<double(double)> half_allowance(DType half) {
  const double smallest_normal = half == DType::f16 ? 0x1p-14 : 0x1p-126;
  const double lost_below = build().platform.flushes_subnormals ? smallest_normal : 0;
  return
      [lost_below](double value) { return std::abs(value) * (std::abs(value) < lost_below ? 1 : f32_sum_tolerance); };
}

}  // namespace anywarp::conformance
