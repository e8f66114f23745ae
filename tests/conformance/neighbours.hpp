#pragma once

// The near suite shows that speed does not hang on the other suites' exact sizes.

#include "tests/conformance/random.hpp"

namespace anywarp::conformance {

/// A seeded case near each of a family's full benchmark. Rows, columns and depth move by up to 30%, in steps that the
/// peers take too.
std::vector<Case> neighbours_of(const Family& family);

/// Another size within 30% and a whole number of steps away, if there is one.
i64 moved(Dice& dice, i64 size, i64 step = 1);

/// A case made from the moved sizes of a serving one. Its shape says so, and `report` keeps their means apart.
Case as_near(Case timed);

}  // namespace anywarp::conformance
