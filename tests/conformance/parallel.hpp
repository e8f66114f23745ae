#pragma once

#include <cstdint>
#include <functional>

namespace anywarp::conformance {

using i64 = std::int64_t;

/// Calls `work(begin, end)` on pieces of [0, count), each of at most `grain`, on all cores. Rethrows what it throws.
void parallel_ranges(i64 count, i64 grain, const std::function<void(i64, i64)>& work);

/// Calls `work(index)` on `threads` threads at once. Rethrows what it throws.
void on_threads(int threads, const std::function<void(int)>& work);

}  // namespace anywarp::conformance
