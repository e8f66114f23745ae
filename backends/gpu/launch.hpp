#pragma once

// A launch that starts when the kernel before it has ended.

#include "backends/gpu/status.hpp"
#include "backends/numeric.hpp"
#include "core/operation.hpp"

namespace anywarp::simt {

/// What a kernel does first.
template <class Kernel, class Arguments>
__device__ __forceinline__ void follow_earlier_kernels(const Arguments& /*arguments*/) {}

inline void start(const void* kernel, const Stream& stream, i64 blocks, int threads, int shared_bytes,
                  const void* arguments) {
  void* pointers[] = {const_cast<void*>(arguments)};
  runtime::check(AW_GPU(LaunchKernel)(kernel, dim3(static_cast<unsigned>(blocks)), dim3(threads), pointers,
                                      shared_bytes, static_cast<AW_GPU(Stream_t)>(stream.native())),
                 "launching a kernel");
}

}  // namespace anywarp::simt
