#pragma once

#include "isa/vendor.hpp"

namespace anywarp::runtime {

/// Throws an Error that says what failed while `doing` what, unless `status` is success.
void check(AW_GPU(Error_t) status, const char* doing);

/// The runtime binds a context to a thread only when one of its calls needs one, which neither a look at a pointer nor
/// the driver's own functions count as. For a thread that seems to have none: it would replace a caller's own.
void bind_context();

}  // namespace anywarp::runtime
