#include "backends/cuda/sm90/tensor_map.hpp"

#include "backends/gpu/status.hpp"
#include "core/arguments.hpp"
#include "core/fail.hpp"

namespace anywarp::sm90 {
namespace {

// Found at run time, so that the library links, and starts, on a machine with no driver.
decltype(&cuTensorMapEncodeTiled) find_encoder() {
  void* function = nullptr;
  cudaDriverEntryPointQueryResult found{};
  runtime::check(
      cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault, &found),
      "looking up cuTensorMapEncodeTiled");
  if (found != cudaDriverEntryPointSuccess) fail("this driver has no cuTensorMapEncodeTiled; it must support CUDA 12");
  return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function);
}

/// In bytes. An axis of one element may have any stride, so it is given one that the copy engine accepts.
std::int64_t pitch(const Tensor& stack, int axis) {
  const int size = size_of(stack.dtype());
  return stack.shape(axis) > 1 ? stack.stride(axis) * size : (stack.shape(2) * size + 15) / 16 * 16;
}

}  // namespace

bool can_map(const Tensor& matrices) {
  const Tensor stack = with_groups(matrices);
  const auto ascends = [&](int axis) {
    return pitch(stack, axis) >= stack.shape(2) * size_of(stack.dtype()) && pitch(stack, axis) < std::int64_t{1} << 40;
  };
  return stack.elements() > 0 && rows_aligned(stack, 16) && ascends(0) && ascends(1);
}

CUtensorMap map_matrices(const Tensor& matrices, int box_rows, int box_bytes) {
  static const auto encode = find_encoder();
  const Tensor stack = with_groups(matrices);
  const int size = size_of(stack.dtype());
  const auto type = size == 1   ? CU_TENSOR_MAP_DATA_TYPE_UINT8
                    : size == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16
                                : CU_TENSOR_MAP_DATA_TYPE_UINT32;
  const auto swizzle = box_bytes == 128  ? CU_TENSOR_MAP_SWIZZLE_128B
                       : box_bytes == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
                                         : CU_TENSOR_MAP_SWIZZLE_32B;
  const auto wide = [](std::int64_t value) { return static_cast<cuuint64_t>(value); };
  const cuuint64_t extents[] = {wide(stack.shape(2)), wide(stack.shape(1)), wide(stack.shape(0))};
  const cuuint64_t pitches[] = {wide(pitch(stack, 1)), wide(pitch(stack, 0))};
  const cuuint32_t box[] = {static_cast<cuuint32_t>(box_bytes / size), static_cast<cuuint32_t>(box_rows), 1};
  const cuuint32_t steps[] = {1, 1, 1};
  CUtensorMap map;
  const CUresult status =
      encode(&map, type, 3, stack.data(), extents, pitches, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle,
             CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS) {
    fail("CUDA refused (status {}) to map a tensor of shape {} and strides {}", static_cast<int>(status),
         to_string(matrices.shape()), to_string(matrices.strides()));
  }
  return map;
}

}  // namespace anywarp::sm90
