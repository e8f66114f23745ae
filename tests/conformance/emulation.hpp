#pragma once

// What the conformance library asks of the emulator. These do nothing in other builds.

#include <cstddef>

namespace anywarp::conformance::emulation {

/// Makes it a fault to touch any other part of the allocation that holds these bytes.
void allow_only(const void* first, std::size_t bytes);
/// Whether a kernel may read this allocation before the earlier kernels have ended.
void declare_constant(const void* first, bool constant);

/// Gives each of a trial's runs another order of warps and blocks.
void choose_order(int run);

}  // namespace anywarp::conformance::emulation
