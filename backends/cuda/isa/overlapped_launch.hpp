#pragma once

// Hopper's launches: a start that overlaps the end of the kernel before, and clusters.

#include "backends/gpu/status.hpp"
#include "backends/numeric.hpp"
#include "core/operation.hpp"
#include "core/runtime.hpp"

namespace anywarp::sm90 {

/// Lets the next kernel's blocks start as room frees up. They wait in `wait_for_earlier_kernels`.
__device__ __forceinline__ void let_next_kernel_start() { asm volatile("griddepcontrol.launch_dependents;"); }

/// By every thread, before it reads or writes global memory.
__device__ __forceinline__ void wait_for_earlier_kernels() { asm volatile("griddepcontrol.wait;" ::: "memory"); }

/// Into the L2 alone. Every write passes through that, so this is safe before the wait.
__device__ __forceinline__ void prefetch_line(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

/// May come before the wait, and so may be out of date: it serves only to choose what to prefetch. It passes the L1
/// by, where later loads would find it.
__device__ __forceinline__ int peek(const void* address) {
  int value;
  asm volatile("ld.relaxed.gpu.global.b32 %0, [%1];" : "=r"(value) : "l"(address));
  return value;
}

/// States, for the emulator to check, that the last kernel waited before it let this one start. What that kernel does
/// not write may then be read before the wait.
__device__ __forceinline__ void follows_only_the_last_kernel() {}

}  // namespace anywarp::sm90

namespace anywarp::simt {

struct Prefetch {
  __device__ __forceinline__ void operator()(const void* address) const { sm90::prefetch_line(address); }
};

template <class Kernel, class Arguments>
__device__ __forceinline__ auto prefetch_inputs(const Arguments& arguments, int /*preferred*/)
    -> decltype(Kernel::name_inputs(arguments, Prefetch{})) {
  Kernel::name_inputs(arguments, Prefetch{});
}
template <class Kernel, class Arguments>
__device__ __forceinline__ void prefetch_inputs(const Arguments& /*arguments*/, long /*otherwise*/) {}

/// What a tile kernel does first. One that has `name_inputs(arguments, function)` calls that with addresses that it
/// will read, and they are brought into the L2 during the wait.
template <class Kernel, class Arguments>
__device__ __forceinline__ void follow_earlier_kernels(const Arguments& arguments) {
  sm90::let_next_kernel_start();
  prefetch_inputs<Kernel>(arguments, 0);
  sm90::wait_for_earlier_kernels();
}

inline void start(const void* kernel, const Stream& stream, i64 blocks, int threads, int shared_bytes,
                  const void* arguments, int cluster = 1) {
  cudaLaunchAttribute attributes[2] = {};
  attributes[0].id = cudaLaunchAttributeProgrammaticStreamSerialization;
  attributes[0].val.programmaticStreamSerializationAllowed = runtime::launches_overlap() ? 1 : 0;
  attributes[1].id = cudaLaunchAttributeClusterDimension;
  attributes[1].val.clusterDim = {static_cast<unsigned>(cluster), 1, 1};
  const cudaLaunchConfig_t config{
      dim3(static_cast<unsigned>(blocks)),        dim3(threads), static_cast<std::size_t>(shared_bytes),
      static_cast<cudaStream_t>(stream.native()), attributes,    cluster > 1 ? 2U : 1U};
  void* pointers[] = {const_cast<void*>(arguments)};
  runtime::check(cudaLaunchKernelExC(&config, kernel, pointers), "launching a kernel");
}

}  // namespace anywarp::simt
