#pragma once

// Kernels that do nothing but use one resource. Each platform builds the file that suits it.

#include <anywarp/stream.hpp>
#include <cstddef>

#include "bench/results.hpp"

namespace anywarp::bench {

Ceilings measure_ceilings(Device device);

namespace probes {

/// `sink` is 4 bytes on the device, which keep the compiler from dropping the work. `bytes` is a multiple of 1 MiB.
void read(const Stream& stream, const void* data, std::size_t bytes, bool prefetches, void* sink);
void nothing(const Stream& stream);
/// Multiplies halves or fp8 as fast as the device can, and returns how many operations that took.
double multiply(const Stream& stream, bool fp8, void* sink);

}  // namespace probes
}  // namespace anywarp::bench
