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

std::int64_t pitch(const Tensor& matrix) {
  const int size = size_of(matrix.dtype());
  return matrix.shape(0) > 1 ? matrix.stride(0) * size : (matrix.shape(1) * size + 15) / 16 * 16;
}

}  // namespace

bool can_map(const Tensor& matrix) {
  return matrix.elements() > 0 && rows_aligned(matrix, 16) &&
         pitch(matrix) >= matrix.shape(1) * size_of(matrix.dtype()) && pitch(matrix) < std::int64_t{1} << 40;
}

CUtensorMap map_matrix(const Tensor& matrix, int box_rows) {
  static const auto encode = find_encoder();
  const int size = size_of(matrix.dtype());
  const auto type = size == 1   ? CU_TENSOR_MAP_DATA_TYPE_UINT8
                    : size == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16
                                : CU_TENSOR_MAP_DATA_TYPE_UINT32;
  const cuuint64_t extents[] = {static_cast<cuuint64_t>(matrix.shape(1)), static_cast<cuuint64_t>(matrix.shape(0))};
  const cuuint64_t pitches[] = {static_cast<cuuint64_t>(pitch(matrix))};
  const cuuint32_t box[] = {static_cast<cuuint32_t>(box_row_bytes / size), static_cast<cuuint32_t>(box_rows)};
  const cuuint32_t steps[] = {1, 1};
  CUtensorMap map;
  const CUresult status = encode(&map, type, 2, matrix.data(), extents, pitches, box, steps,
                                 CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                                 CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS) {
    fail("CUDA refused (status {}) to map a tensor of shape {} and strides {}", static_cast<int>(status),
         to_string(matrix.shape()), to_string(matrix.strides()));
  }
  return map;
}

}  // namespace anywarp::sm90
