#pragma once

// The host's threads are OpenMP's, so a process has one pool for us, PyTorch and a user's Kokkos.

#include <cstddef>
#include <cstdint>

namespace anywarp::host {

/// How many share a call from this thread.
int threads();

using RangeFunction = void (*)(const void* context, std::int64_t begin, std::int64_t end);
void for_each_range(std::int64_t count, double item_ns, RangeFunction function, const void* context);

/// Calls `function(begin, end)` for ranges that cover [0, count), on any threads and in any order. `item_ns` is a rough
/// time for one item: it sizes the ranges, and keeps a small job on the calling thread.
template <class Function>
void for_each_range(std::int64_t count, double item_ns, const Function& function) {
  const RangeFunction call = [](const void* own, std::int64_t begin, std::int64_t end) {
    (*static_cast<const Function*>(own))(begin, end);
  };
  for_each_range(count, item_ns, call, &function);
}

inline constexpr std::size_t scratch_bytes = std::size_t{2} << 20;

/// The calling thread's own, aligned to 64 bytes. It is allocated at its first use, and freed when the thread ends.
void* scratch_memory();

template <class T>
T& scratch() {
  static_assert(sizeof(T) <= scratch_bytes && alignof(T) <= 64);
  return *static_cast<T*>(scratch_memory());
}

}  // namespace anywarp::host
