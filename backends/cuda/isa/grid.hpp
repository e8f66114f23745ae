#pragma once

// Hopper's launches: clusters, and a start that overlaps the end of the kernel before.

#include <cstdlib>
#include <string_view>

#include "isa/simt.hpp"

namespace anywarp::sm90 {

/// Lets the next kernel's blocks start as room frees up. They wait in `wait_for_earlier_kernels`.
AW_DEVICE void let_next_kernel_start() { asm volatile("griddepcontrol.launch_dependents;"); }

/// By every thread, before it reads or writes global memory.
AW_DEVICE void wait_for_earlier_kernels() { asm volatile("griddepcontrol.wait;" ::: "memory"); }

/// ANYWARP_DEPENDENT_LAUNCH=0 turns the overlap off, to time a kernel alone.
inline bool launches_overlap() {
  static const bool overlap = [] {
    const char* setting = std::getenv("ANYWARP_DEPENDENT_LAUNCH");
    return setting == nullptr || std::string_view(setting) != "0";
  }();
  return overlap;
}

/// As `simt::launch`, for a Kernel that calls `wait_for_earlier_kernels`. `cluster` divides `blocks`.
template <class Kernel, class Arguments>
void launch(const Stream& stream, int blocks, const Arguments& arguments, int cluster = 1) {
  simt::allow_shared_memory<Kernel, Arguments>(stream.device().index);
  cudaLaunchAttribute attributes[2] = {};
  attributes[0].id = cudaLaunchAttributeProgrammaticStreamSerialization;
  attributes[0].val.programmaticStreamSerializationAllowed = launches_overlap() ? 1 : 0;
  attributes[1].id = cudaLaunchAttributeClusterDimension;
  attributes[1].val.clusterDim = {static_cast<unsigned>(cluster), 1, 1};
  const cudaLaunchConfig_t config{dim3(blocks),         dim3(Kernel::threads),
                                  Kernel::shared_bytes, static_cast<cudaStream_t>(stream.native()),
                                  attributes,           cluster > 1 ? 2U : 1U};
  runtime::check(cudaLaunchKernelEx(&config, simt::entry<Kernel, Arguments>, arguments), "launching a kernel");
}

}  // namespace anywarp::sm90
