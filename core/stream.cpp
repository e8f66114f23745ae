#include <anywarp/stream.hpp>

#include "core/fail.hpp"
#include "core/runtime.hpp"

namespace anywarp {

Stream::Stream(Device device) : device_(device) {
  usable_device(device);
  const runtime::DeviceScope scope(device);
  if (device.is_gpu()) native_.reset(runtime::create_stream(), runtime::destroy_stream);
  generic_instance_ = runtime::make_generic_instance(device, native());
}

Stream::Stream(Device device, void* native) : device_(device), native_(native, [](void* /*borrowed*/) {}) {
  if (!device.is_gpu() && native != nullptr) fail("stream: a native stream was given for the host; it needs a GPU");
  usable_device(device);
  const runtime::DeviceScope scope(device);
  generic_instance_ = runtime::make_generic_instance(device, native);
}

void Stream::synchronize() const {
  if (!device_.is_gpu()) return;
  const runtime::DeviceScope scope(device_);
  runtime::synchronize(native());
}

std::function<void()> Stream::capture(const std::function<void()>& work) const {
  if (!device_.is_gpu() || !build().platform.has_graphs) return work;
  const runtime::DeviceScope scope(device_);
  return [stream = *this, replay = runtime::capture(native(), work)] {
    const runtime::DeviceScope replaying(stream.device());
    replay();
  };
}

const void* generic_instance(const Stream& stream) { return stream.generic_instance_.get(); }

}  // namespace anywarp
