#pragma once

#include "core/call.hpp"

namespace anywarp::python {

/// Gives a call whose first tensor is [..., K] the `rank` that its operation takes, by merging the leading dimensions
/// of each tensor that has rows. Throws if those differ, or cannot be merged without a copy.
void flatten_rows(Call& call, int rank);

}  // namespace anywarp::python
