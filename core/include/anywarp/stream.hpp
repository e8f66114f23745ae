#pragma once

#include <anywarp/device.hpp>
#include <functional>
#include <memory>

namespace anywarp {

/// The queue that operations run on. Make it once, outside graph capture: it owns the Kokkos instance of
/// the generic tier, and making that allocates. Copies share one queue. On the host, `run` is synchronous.
class Stream {
 public:
  /// A new stream on `device`, destroyed with the last copy.
  explicit Stream(Device device);
  /// Wraps the caller's cudaStream_t or hipStream_t, which must outlive every copy. Null is the default stream.
  Stream(Device device, void* native);

  Device device() const { return device_; }
  void* native() const { return native_.get(); }
  void synchronize() const;

  /// Records what `work` queues on this stream, and returns a function that queues it again: a graph's launch where
  /// the device has graphs, else `work` itself. Make the plans first.
  std::function<void()> capture(const std::function<void()>& work) const;

 private:
  friend const void* generic_instance(const Stream& stream);

  Device device_;
  std::shared_ptr<void> native_;
  std::shared_ptr<void> generic_instance_;  // After native_, so that it is dropped before its stream.
};

}  // namespace anywarp
