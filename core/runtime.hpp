#pragma once

// What a backend provides to the rest of the library. Failures throw Error.

#include <atomic>
#include <cstddef>
#include <functional>
#include <memory>

#include "core/platform.hpp"

namespace anywarp::runtime {

/// Throws if there is no such card.
DeviceInfo probe(int gpu);

/// Makes `gpu` the calling thread's device, and returns the one that was.
int exchange_device(int gpu);

// The functions below act on the calling thread's device.

/// Null when the memory is not there.
void* allocate(std::size_t bytes);
void release(void* memory) noexcept;
std::size_t free_bytes();
/// Between any two memories. Returns when the copy is complete.
void copy(void* to, const void* from, std::size_t bytes);
/// In the stream's order.
void fill_with_zeros(void* memory, std::size_t bytes, void* stream);
bool can_access(const void* pointer);

void* create_stream();
void destroy_stream(void* stream) noexcept;
void synchronize(void* stream);

/// Captures what `enqueue` launches on `stream` in a graph, and returns a function that replays it there.
std::function<void()> capture(void* stream, const std::function<void()>& enqueue);

/// The device's time for what `enqueue` launches on `stream`, between two events.
double time_seconds(void* stream, const std::function<void()>& enqueue);

/// Whether a kernel may start before the last has ended, on a platform that can. ANYWARP_DEPENDENT_LAUNCH=0 clears it.
std::atomic<bool>& launches_overlap();

/// Makes a device current for a scope. Does nothing for the host.
class DeviceScope {
 public:
  explicit DeviceScope(Device device);
  ~DeviceScope();
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;

 private:
  int restore_ = -1;
};

/// The generic tier's execution space on `stream`; null unless that tier runs on a GPU.
std::shared_ptr<void> make_generic_instance(Device device, void* stream);

}  // namespace anywarp::runtime
