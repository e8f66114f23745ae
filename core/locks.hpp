#pragma once

// The library's process-wide locks. A child of fork() has only the thread that forked, so a lock that another thread
// held would stay locked there. fork() therefore waits for all of these, and both processes then release them.

#include <mutex>

namespace anywarp {

/// A thread that holds one may take only those listed after it.
enum class Lock { rules, generic_start, devices };

[[nodiscard]] std::unique_lock<std::mutex> take(Lock lock);

}  // namespace anywarp
