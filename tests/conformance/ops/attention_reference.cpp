#include "tests/conformance/ops/attention_reference.hpp"

#include <Eigen/Core>
#include <cmath>

#include "tests/conformance/product.hpp"

namespace anywarp::conformance {
namespace {

using Matrix = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

Matrix read_rows(const AttentionHead::Read& read, i64 begin, i64 end, i64 size) {
  Matrix rows(end - begin, size);
  for (i64 row = begin; row < end; ++row) read(row, rows.row(row - begin).data());
  return rows;
}

// One product for all callers, since each that Eigen instantiates takes seconds to compile.
Matrix times_transposed(const Eigen::Ref<const Matrix>& a, const Eigen::Ref<const Matrix>& b) {
  return a * b.transpose();
}

/// Turns a row of products, which starts at key `first`, into weights. Returns the log of their denominator.
double weigh(const AttentionHead& head, const AttentionQuery& query, i64 first, double* row, i64 count) {
  double peak = query.sink.value_or(-INFINITY);
  for (i64 key = first; key < first + count; ++key) {
    double score = head.scale * row[key - first];
    if (head.softcap > 0) score = head.softcap * std::tanh(score / head.softcap);
    score += query.slope * static_cast<double>(key - query.position);
    row[key - first] = key >= query.first_key && key < query.end_key ? score : -INFINITY;
    peak = std::max(peak, row[key - first]);
  }
  double sum = query.sink ? std::exp(*query.sink - peak) : 0;
  for (i64 i = 0; i < count; ++i) sum += row[i] = std::exp(row[i] - peak);
  for (i64 i = 0; i < count; ++i) row[i] /= sum;
  return peak + std::log(sum);
}

}  // namespace

void AttentionHead::attend(Expected& out, Expected* lse) const {
  if (queries.empty()) return;
  const i64 begin = queries.front().first_key;
  const Matrix keys = read_rows(read_key, begin, queries.back().end_key, size);
  const Matrix values = read_rows(read_value, begin, queries.back().end_key, value_size).transpose();
  // An operand's share of a sum's error: all of it where the matrix unit flushes it.
  const std::function<double(double)> allowance = half_allowance(half);
  const Matrix value_errors =
      values.unaryExpr(allowance) + (rounded_operand_tolerance(half) - f32_sum_tolerance) * values.cwiseAbs();

  constexpr i64 batch = 64;
  for (i64 start = 0; start < static_cast<i64>(queries.size()); start += batch) {
    const AttentionQuery* own = &queries[start];
    const i64 count = std::min(batch, static_cast<i64>(queries.size()) - start);
    const i64 first = own[0].first_key;
    const i64 seen = own[count - 1].end_key - first;
    const Matrix q = read_rows([&](i64 i, double* row) { read_query(own[i].source, row); }, 0, count, size);
    const auto seen_keys = keys.middleRows(first - begin, seen);
    Matrix weights = times_transposed(q, seen_keys);
    std::vector<double> logs(count);
    for (i64 i = 0; i < count; ++i) logs[i] = weigh(*this, own[i], first, weights.row(i).data(), seen);

    const Matrix sums = times_transposed(weights, values.middleCols(first - begin, seen));
    const Matrix slack = times_transposed(weights, value_errors.middleCols(first - begin, seen));
    for (i64 i = 0; i < count; ++i) {
      std::copy_n(sums.row(i).data(), value_size, &out.value[own[i].target * value_size]);
      std::copy_n(slack.row(i).data(), value_size, &out.slack[own[i].target * value_size]);
    }
    if (lse == nullptr) continue;
    // A score's error reaches the log in proportion to its weight.
    const Matrix errors =
        times_transposed(q.unaryExpr(allowance), seen_keys.cwiseAbs()) +
        times_transposed(q.cwiseAbs(), seen_keys.unaryExpr(allowance) - f32_sum_tolerance * seen_keys.cwiseAbs());
    for (i64 i = 0; i < count; ++i) {
      lse->value[own[i].target] = logs[i];
      lse->slack[own[i].target] = static_cast<float>(std::abs(scale) * weights.row(i).dot(errors.row(i)) +
                                                     f32_sum_tolerance * (1 + std::abs(logs[i])));
    }
  }
}

}  // namespace anywarp::conformance
