#include "tests/conformance/compare.hpp"

#include <cmath>
#include <cstring>
#include <mutex>

#include "core/fail.hpp"

namespace anywarp::conformance {
namespace {

std::string position(const Dims& shape, i64 index) {
  Dims at = shape;
  for (int axis = shape.rank() - 1; axis >= 0; index /= shape[axis--]) at[axis] = index % shape[axis];
  return to_string(at);
}

double bound_of(DType dtype, const Expected& expected, i64 index) {
  if (expected.slack.empty()) return 0;
  const double slack = expected.slack[index];
  return slack + rounding_error(dtype, std::abs(expected.value[index]) + slack);
}

double share_of_bound(DType dtype, double given, const Expected& expected, i64 index) {
  const double value = expected.value[index];
  if (given == value || (std::isnan(given) && std::isnan(value))) return 0;
  if (std::isnan(given) && !expected.may_be_nan.empty() && expected.may_be_nan[index]) return 0;
  if (std::isnan(given) || !std::isfinite(value)) return INFINITY;
  const double bound = bound_of(dtype, expected, index);
  // Rounding gives infinity where it would have given the next value past the largest.
  if (std::isinf(given)) {
    const double largest = largest_value(dtype);
    const double shortfall = largest + 2 * rounding_error(dtype, largest) - (given > 0 ? value : -value);
    return std::max(shortfall, 0.0) / bound;
  }
  return std::abs(given - value) / bound;
}

/// Elements that are not finite have had their own check. Rounding to a subnormal is allowed for.
void compare_l2(const Array& given, const Expected& expected, Comparison& result) {
  struct Squares {
    double error = 0, value = 0;
  };
  std::map<int, Squares> groups;
  const i64 width = given.shape()[given.shape().rank() - 1];
  const double least_rounding = rounding_error(given.dtype(), 0);
  std::vector<double> values(width);
  for (i64 row = 0; row < static_cast<i64>(expected.l2_group.size()); ++row) {
    Squares& group = groups[expected.l2_group[row]];
    given.read(expected.sampled.empty() ? row * width : expected.sampled[row * width], width, values.data());
    for (i64 j = 0; j < width; ++j) {
      const double value = expected.value[row * width + j];
      const double error = std::max(std::abs(values[j] - value) - least_rounding, 0.0);
      if (std::isfinite(error)) group = {group.error + error * error, group.value + value * value};
    }
  }
  for (const auto& [index, group] : groups) {
    const double error = group.error > 0 ? std::sqrt(group.error / group.value) : 0;
    result.worst = std::max(result.worst, error / expected.l2_bound);
    if (error > expected.l2_bound && result.fault.empty())
      result.fault =
          fmt::format("group {} has a relative L2 error of {:.3g}, over {}", index, error, expected.l2_bound);
  }
}

}  // namespace

Comparison compare(const Array& given, const Expected& expected) {
  const bool sampled = !expected.sampled.empty();
  const i64 elements = sampled ? static_cast<i64>(expected.sampled.size()) : given.elements();
  const auto place = [&](i64 i) { return sampled ? expected.sampled[i] : i; };
  if (static_cast<i64>(expected.value.size()) != elements) {
    fail("the reference has {} elements for an output of shape {}", expected.value.size(), to_string(given.shape()));
  }
  Comparison result;
  i64 wrong = 0;
  i64 first_wrong = elements;
  std::mutex mutex;
  parallel_ranges(elements, 1 << 16, [&](i64 begin, i64 end) {
    std::vector<double> values(end - begin);
    if (!sampled) given.read(begin, end - begin, values.data());
    for (i64 i = begin; sampled && i < end; ++i) values[i - begin] = given.get(place(i));
    double worst = 0;
    i64 count = 0;
    i64 first = elements;
    for (i64 i = begin; i < end; ++i) {
      const double share = share_of_bound(given.dtype(), values[i - begin], expected, i);
      worst = std::max(worst, share);
      if (!(share <= 1) && count++ == 0) first = i;
    }
    const std::lock_guard lock(mutex);
    result.worst = std::max(result.worst, worst);
    wrong += count;
    first_wrong = std::min(first_wrong, first);
  });
  if (wrong > 0) {
    result.fault = fmt::format("{} of {} elements are wrong; {} is {:.9g}, and should be {:.9g} within {:.3g}", wrong,
                               elements, position(given.shape(), place(first_wrong)), given.get(place(first_wrong)),
                               expected.value[first_wrong], bound_of(given.dtype(), expected, first_wrong));
  }
  if (!expected.l2_group.empty()) compare_l2(given, expected, result);
  return result;
}

std::string first_disagreement(const Array& given, const Array& other, const Expected& expected) {
  const i64 width = given.shape()[given.shape().rank() - 1];
  const double relative_rounding = rounding_error(given.dtype(), 1);
  const double least_rounding = rounding_error(given.dtype(), 0);
  i64 first = given.elements();
  std::mutex mutex;
  parallel_ranges(given.elements() / width, 16, [&](i64 begin, i64 end) {
    std::vector<double> a(width);
    std::vector<double> b(width);
    std::vector<float> slack(width);
    for (i64 row = begin; row < end; ++row) {
      given.read(row * width, width, a.data());
      other.read(row * width, width, b.data());
      expected.row_slack(row, slack.data());
      for (i64 j = 0; j < width; ++j) {
        const double rounding = relative_rounding * (std::abs(a[j]) + std::abs(b[j])) + 2 * least_rounding;
        if (std::abs(a[j] - b[j]) <= 2 * slack[j] + rounding && std::isfinite(rounding)) continue;
        const std::lock_guard lock(mutex);
        first = std::min(first, row * width + j);
        return;
      }
    }
  });
  if (first == given.elements()) return {};
  return fmt::format("{} is {:.9g} here and {:.9g} there", position(given.shape(), first), given.get(first),
                     other.get(first));
}

std::string first_difference(const Array& a, const Array& b, const std::function<bool(i64)>& counts) {
  if (std::memcmp(a.data(), b.data(), a.bytes()) == 0) return {};
  const int size = size_of(a.dtype());
  for (i64 i = 0; i < a.elements(); ++i) {
    if (std::memcmp(a.data() + i * size, b.data() + i * size, size) != 0 && (!counts || counts(i))) {
      return fmt::format("{} was {:.9g} and is {:.9g}", position(a.shape(), i), a.get(i), b.get(i));
    }
  }
  return {};
}

}  // namespace anywarp::conformance
