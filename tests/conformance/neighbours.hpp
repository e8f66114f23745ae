#pragma once

#include "tests/conformance/case.hpp"

namespace anywarp::conformance {

/// A seeded case near each of a family's full benchmark, to show that its speed is not for those sizes alone. Rows,
/// columns and depth move by up to 30%, in steps that the peers take too.
std::vector<Case> neighbours_of(const Family& family);

}  // namespace anywarp::conformance
