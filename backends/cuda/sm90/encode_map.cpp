#include <cuda.h>

#include <cstring>

#include "backends/cuda/sm90/tensor_map.hpp"
#include "backends/gpu/status.hpp"
#include "core/fail.hpp"

namespace anywarp::sm90 {
namespace {

// Found at run time, so that the library links, and starts, on a machine with no driver.
template <class Function>
Function driver_function(const char* name) {
  void* function = nullptr;
  cudaDriverEntryPointQueryResult found{};
  runtime::check(cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault, &found),
                 "looking up a function of the driver");
  if (found != cudaDriverEntryPointSuccess) fail("this driver has no {}; it must support CUDA 12", name);
  return reinterpret_cast<Function>(function);
}

bool has_context() {
  static const auto get_current = driver_function<decltype(&cuCtxGetCurrent)>("cuCtxGetCurrent");
  CUcontext current = nullptr;
  return get_current(&current) == CUDA_SUCCESS && current != nullptr;
}

}  // namespace

TensorMap encode_map(const MapShape& shape) {
  static const auto encode = driver_function<decltype(&cuTensorMapEncodeTiled)>("cuTensorMapEncodeTiled");
  if (!has_context()) runtime::bind_context();
  const auto type = shape.element_bytes == 1   ? CU_TENSOR_MAP_DATA_TYPE_UINT8
                    : shape.element_bytes == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16
                                               : CU_TENSOR_MAP_DATA_TYPE_UINT32;
  const auto swizzle = !shape.swizzled          ? CU_TENSOR_MAP_SWIZZLE_NONE
                       : shape.box_bytes == 128 ? CU_TENSOR_MAP_SWIZZLE_128B
                       : shape.box_bytes == 64  ? CU_TENSOR_MAP_SWIZZLE_64B
                                                : CU_TENSOR_MAP_SWIZZLE_32B;
  const cuuint32_t box[] = {static_cast<cuuint32_t>(shape.box_bytes / shape.element_bytes),
                            static_cast<cuuint32_t>(shape.box_rows), 1, 1};
  const cuuint32_t steps[] = {1, 1, 1, 1};
  CUtensorMap encoded;
  const CUresult status = encode(&encoded, type, shape.rank, shape.data, shape.extents, shape.pitches, box, steps,
                                 CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
                                 CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS) {
    fail("CUDA refused (status {}) to map {} matrices of {} x {}, whose rows are {} bytes apart",
         static_cast<int>(status), shape.extents[2], shape.extents[1], shape.extents[0], shape.pitches[0]);
  }
  TensorMap map;
  static_assert(sizeof map == sizeof encoded);
  std::memcpy(&map, &encoded, sizeof map);
  return map;
}

}  // namespace anywarp::sm90
