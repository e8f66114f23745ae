#pragma once

// Launches of the kernels that only Hopper runs.

#include <array>

#include "isa/simt.hpp"

namespace anywarp::sm90 {

/// For anything up to twice as long.
AW_DEVICE void pause(u32 nanoseconds) { __nanosleep(nanoseconds); }

template <class Kernel, class Arguments>
__global__ void __launch_bounds__(Kernel::threads, Kernel::blocks_per_multiprocessor)
    entry(const __grid_constant__ Arguments arguments) {
  Kernel::run(arguments);
}

/// As `simt::launch`, for a Kernel that calls `wait_for_earlier_kernels` itself. `cluster` divides `blocks`.
template <class Kernel, class Arguments>
void launch(const Stream& stream, int blocks, const Arguments& arguments, int cluster = 1,
            int threads = Kernel::threads) {
  const auto* kernel = reinterpret_cast<const void*>(&entry<Kernel, Arguments>);
  simt::allow_shared_memory<Kernel, Arguments>(kernel, stream.device().index);
  simt::start(kernel, stream, blocks, threads, Kernel::shared_bytes, &arguments, cluster);
}

struct WholeSm {
  static constexpr int threads = 1024, blocks_per_multiprocessor = 1, shared_bytes = 200 * KiB;
  static AW_DEVICE void run(int /*nothing*/) {}
};

/// How many clusters of up to 8 blocks run at once, with an SM to each block. A cluster lies within one GPC, and their
/// sizes differ from card to card.
inline int resident_clusters(Device device, int blocks) {
  static std::array<std::array<std::atomic<int>, 9>, 64> known{};
  std::atomic<int>& own = known[device.index % known.size()][blocks];
  if (const int count = own.load(std::memory_order_relaxed); count > 0) return count;
  const runtime::DeviceScope scope(device);
  const auto* kernel = reinterpret_cast<const void*>(&entry<WholeSm, int>);
  simt::allow_shared_memory<WholeSm, int>(kernel, device.index);
  cudaLaunchAttribute cluster{cudaLaunchAttributeClusterDimension};
  cluster.val.clusterDim = {static_cast<unsigned>(blocks), 1, 1};
  const cudaLaunchConfig_t config{dim3(blocks), dim3(WholeSm::threads), WholeSm::shared_bytes, nullptr, &cluster, 1};
  int count = 0;
  runtime::check(cudaOccupancyMaxActiveClusters(&count, kernel, &config), "counting the clusters that fit");
  return own = greater(count, 1);
}

}  // namespace anywarp::sm90
