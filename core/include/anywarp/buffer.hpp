#pragma once

#include <anywarp/device.hpp>
#include <cstddef>
#include <memory>

namespace anywarp {

/// Memory on a device, for callers that have no allocator of their own. Aligned to 256 bytes.
class Buffer {
 public:
  Buffer() = default;
  /// Throws an Error that gives the bytes needed when the device does not have them.
  Buffer(Device device, std::size_t bytes);

  void* data() const { return memory_.get(); }
  std::size_t bytes() const { return memory_ ? bytes_ : 0; }
  Device device() const { return memory_.get_deleter().device; }

  /// These return when the copy is complete. They do not wait for work on other streams.
  void upload(const void* host, std::size_t bytes, std::size_t offset = 0);
  void download(void* host, std::size_t bytes, std::size_t offset = 0) const;

 private:
  struct Release {
    Device device;
    void operator()(void* memory) const;
  };

  std::unique_ptr<void, Release> memory_{nullptr, Release{}};
  std::size_t bytes_ = 0;
};

}  // namespace anywarp
