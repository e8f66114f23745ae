#pragma once

// Launches of the kernels that only Hopper runs.

#include "isa/simt.hpp"

namespace anywarp::sm90 {

/// For anything up to twice as long.
AW_DEVICE void pause(u32 nanoseconds) { __nanosleep(nanoseconds); }

template <class Kernel, class Arguments>
__global__ void __launch_bounds__(Kernel::threads, Kernel::blocks_per_multiprocessor)
    entry(const __grid_constant__ Arguments arguments) {
  Kernel::run(arguments);
}

/// As `simt::launch`, for a Kernel that calls `wait_for_earlier_kernels` itself. `cluster` divides `blocks`.
template <class Kernel, class Arguments>
void launch(const Stream& stream, int blocks, const Arguments& arguments, int cluster = 1) {
  const auto* kernel = reinterpret_cast<const void*>(&entry<Kernel, Arguments>);
  simt::allow_shared_memory<Kernel, Arguments>(kernel, stream.device().index);
  simt::start(kernel, stream, blocks, Kernel::threads, Kernel::shared_bytes, &arguments, cluster);
}

}  // namespace anywarp::sm90
