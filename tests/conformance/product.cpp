#include "tests/conformance/product.hpp"

#include <Eigen/Core>
#include <numeric>
#include <set>

#include "tests/conformance/random.hpp"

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

RowSource RowSource::picked(const std::vector<i64>& wanted, i64 offset) const {
  return {static_cast<i64>(wanted.size()),
          [this, &wanted, offset](i64 i, double* values) { read(offset + wanted[i], values); }};
}

std::vector<i64> sample_of(i64 count, i64 most) {
  if (count <= most) {
    std::vector<i64> all(count);
    std::iota(all.begin(), all.end(), 0);
    return all;
  }
  std::set<i64> some{0, std::min<i64>(127, count - 1), std::min<i64>(128, count - 1), count - 1};
  for (Dice dice(count); static_cast<i64>(some.size()) < most;) some.insert(dice.between(0, count - 1));
  return {some.begin(), some.end()};
}

void mark_sampled(Expected& expected, const std::vector<i64>& rows, const std::vector<i64>& columns, i64 width) {
  for (const i64 row : rows) {
    for (const i64 column : columns) expected.sampled.push_back(row * width + column);
  }
  const float most = *std::max_element(expected.slack.begin(), expected.slack.end());
  expected.row_slack = [=](i64 /*row*/, float* slack) { std::fill_n(slack, width, most); };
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

std::function<double(double)> half_allowance(DType half, double tolerance) {
  const double smallest_normal = half == DType::f16 ? 0x1p-14 : 0x1p-126;
  const double lost_below = build().platform.flushes_subnormals ? smallest_normal : 0;
  return [=](double value) { return std::abs(value) * (std::abs(value) < lost_below ? 1 : tolerance); };
}

}  // namespace anywarp::conformance
