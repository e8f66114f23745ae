#pragma once

// What CUDA and CoreX, which presents CUDA's API, have in common.

#include <cuda_runtime.h>

#include <algorithm>
#include <cstdint>
#include <string>

#define AW_GPU(name) cuda##name

namespace anywarp::vendor {

using Properties = cudaDeviceProp;
using PointerAttributes = cudaPointerAttributes;

inline std::size_t shared_bytes(const Properties& device) {
  return std::max(device.sharedMemPerBlock, device.sharedMemPerBlockOptin);
}
inline std::size_t cache_bytes(const Properties& device, std::size_t /*declared*/) { return device.l2CacheSize; }
inline cudaError_t allow_shared_memory(const void* kernel, int bytes) {
  return cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes);
}
constexpr std::int64_t max_blocks(int /*threads*/) { return INT32_MAX; }

#if defined(__CUDACC__)
/// The second argument of __launch_bounds__.
__host__ __device__ constexpr int occupancy_bound(int /*threads*/, int blocks) { return blocks; }
__device__ __forceinline__ unsigned thread_index() { return threadIdx.x; }
__device__ __forceinline__ unsigned block_index() { return blockIdx.x; }
template <class Function>
__device__ __forceinline__ void keep_in_place([[maybe_unused]] int step, Function function) {
#if defined(__clang__)
  // clang would sink the products past a branch.
  __syncwarp();
  function();
  __syncwarp();
#else
  // ptxas schedules across everything but a branch, so this is one that is always taken and that it cannot see through.
  if ((step ^ gridDim.y) != INT32_MAX) function();
#endif
}
__device__ __forceinline__ int opaque(int value) {
#if !defined(__clang__)
  asm("" : "+r"(value));
#endif
  return value;
}
template <class T>
__device__ __forceinline__ T in_vgpr(T value) {
  return value;
}
template <class T>
__device__ __forceinline__ T pinned(T value) {
#if !defined(__clang__)
  if constexpr (sizeof(T) == 8) {
    asm volatile("" : "+l"(value));
  } else {
    asm volatile("" : "+r"(value));
  }
#endif
  return value;
}
template <class T>
__device__ __forceinline__ T load_global(const void* address) {
  return *static_cast<const T*>(address);
}
__device__ __forceinline__ void barrier() { __syncthreads(); }
#endif

}  // namespace anywarp::vendor
