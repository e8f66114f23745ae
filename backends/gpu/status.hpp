#pragma once

#include "isa/vendor.hpp"

namespace anywarp::runtime {

/// Throws an Error that says what failed while `doing` what, unless `status` is success.
void check(AW_GPU(Error_t) status, const char* doing);

}  // namespace anywarp::runtime
