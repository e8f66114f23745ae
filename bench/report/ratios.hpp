#pragma once

#include <algorithm>
#include <cmath>
#include <string>

#include "core/fail.hpp"

namespace anywarp::bench {

/// The geometric mean and the least of some cases' speed-ups.
struct Ratios {
  int count = 0;
  double log_sum = 0;
  double worst = HUGE_VAL;
  std::string worst_case;

  void add(double ratio, const std::string& name) {
    ++count;
    log_sum += std::log(ratio);
    if (ratio < worst) worst_case = name;
    worst = std::min(worst, ratio);
  }

  double mean() const { return std::exp(log_sum / count); }
  /// Empty if there are no cases.
  std::string mean_text() const { return count > 0 ? fmt::format("{:.2f}", mean()) : ""; }
  std::string percent_text() const {
    return count > 0 ? fmt::format("{:.{}f}%", 100 * mean(), mean() < 0.1 ? 1 : 0) : "";
  }
  std::string worst_text() const { return fmt::format("{:.2f}", worst); }
};

}  // namespace anywarp::bench
