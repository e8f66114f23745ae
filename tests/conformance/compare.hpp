#pragma once

#include "tests/conformance/case.hpp"

namespace anywarp::conformance {

struct Comparison {
  double worst = 0;   // The largest error as a share of its bound; infinite where there is no bound to share.
  std::string fault;  // Empty if every element is within its bound.
};

Comparison compare(const Array& given, const Expected& expected);

/// For a sampled reference: the first element that two outputs could not both have within its bound. Empty if none.
std::string first_disagreement(const Array& given, const Array& other, const Expected& expected);

/// Names the first element whose bits differ, among those that `counts`. Empty if there is none.
std::string first_difference(const Array& a, const Array& b, const std::function<bool(i64)>& counts = nullptr);

}  // namespace anywarp::conformance
