#pragma once

// A kernel that lets the next one start at once, and only much later writes that one's tensors. It shows up any access
// that is made before the wait for earlier kernels.

#include <anywarp/stream.hpp>
#include <cstdint>
#include <vector>

namespace anywarp::conformance {

/// Both addresses are equally far past a multiple of 16.
struct LateCopy {
  char* to;
  const char* from;
  std::int64_t bytes;
};

/// Throws on a platform whose launches do not overlap.
void enqueue_slow_writer(const Stream& stream, const std::vector<LateCopy>& copies);

}  // namespace anywarp::conformance
