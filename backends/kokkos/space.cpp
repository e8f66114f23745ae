// For a Kokkos that runs on the GPU. On the host, nothing needs Kokkos to be started.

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
  settings.set_device_id(device.index);
#else
  Kokkos::InitArguments settings;
  settings.disable_warnings = true;
  settings.device_id = device.index;
#endif
  Kokkos::initialize(settings);
}

// One launch first, so that the statics which Kokkos makes lazily are older than the exit handler, and outlive it.
void finalize_at_exit() {
  launch_in(Space(), 1, WarmUp<void>{});
  Space().fence();
  std::atexit([] {
    if (Kokkos::is_initialized()) Kokkos::finalize();
  });
}

/// Kokkos runs on one GPU a process.
std::shared_ptr<void> wrap_stream([[maybe_unused]] Device device, [[maybe_unused]] void* stream) {
#if defined(KOKKOS_ENABLE_HIP)
  if (Space().hip_device() == device.index) return std::make_shared<Space>(static_cast<hipStream_t>(stream));
#elif defined(KOKKOS_ENABLE_CUDA)
  if (Space().cuda_device() == device.index) return std::make_shared<Space>(static_cast<cudaStream_t>(stream));
#endif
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

}  // namespace generic

std::shared_ptr<void> runtime::make_generic_instance(Device device, void* stream) {
  if (!device.is_gpu()) return nullptr;
  generic::start(device);
  return generic::wrap_stream(device, stream);
}

}  // namespace anywarp
