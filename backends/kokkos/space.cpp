#include "backends/kokkos/space.hpp"

#include <cstdlib>

#include "core/fail.hpp"
#include "core/locks.hpp"
#include "core/runtime.hpp"

namespace anywarp {
namespace generic {
namespace {

void initialize(Device device) {
#if KOKKOS_VERSION >= 30700
  if (Kokkos::is_finalized()) fail("the generic tier needs Kokkos, which this program has already finalised");
  Kokkos::InitializationSettings settings;
  settings.set_disable_warnings(true);
  if (device.is_gpu()) settings.set_device_id(device.index);
#else
  Kokkos::InitArguments settings;
  settings.disable_warnings = true;
  if (device.is_gpu()) settings.device_id = device.index;
#endif
  Kokkos::initialize(settings);
}

// One launch first, so that the statics which Kokkos makes lazily are older than the exit handler, and outlive it.
void finalize_at_exit() {
  launch(Space(), 1, WarmUp<void>{});
  Space().fence();
  std::atexit([] {
    if (Kokkos::is_initialized()) Kokkos::finalize();
  });
}

/// Kokkos runs on one GPU a process.
template <class GpuSpace>
std::shared_ptr<void> wrap_stream([[maybe_unused]] Device device, [[maybe_unused]] void* stream) {
  if constexpr (on_gpu) {
#if defined(KOKKOS_ENABLE_HIP)
    if (GpuSpace().hip_device() == device.index) return std::make_shared<GpuSpace>(static_cast<hipStream_t>(stream));
#elif defined(KOKKOS_ENABLE_CUDA)
    if (GpuSpace().cuda_device() == device.index) return std::make_shared<GpuSpace>(static_cast<cudaStream_t>(stream));
#endif
  }
  return nullptr;
}

}  // namespace

void start(Device device) {
  const auto lock = take(Lock::generic_start);
  if (Kokkos::is_initialized()) return;
  initialize(device);
  finalize_at_exit();
}

const Space& space_of(const Stream& stream) {
  const void* instance = generic_instance(stream);
  if (instance == nullptr) {
    fail("the generic tier cannot run on {}: Kokkos was started on another GPU", to_string(stream.device()));
  }
  return *static_cast<const Space*>(instance);
}

std::unique_lock<std::mutex> lock_host() { return on_gpu ? std::unique_lock<std::mutex>() : take(Lock::host_launch); }

}  // namespace generic

std::shared_ptr<void> runtime::make_generic_instance(Device device, void* stream) {
  if (device.is_gpu() != generic::on_gpu) return nullptr;
  generic::start(device);
  return generic::on_gpu ? generic::wrap_stream<generic::Space>(device, stream) : std::make_shared<generic::Space>();
}

int runtime::generic_host_threads() {
  if (generic::on_gpu) return 0;
  generic::start(Device::host());
  return generic::Space().concurrency();
}

}  // namespace anywarp
