#pragma once

// Descriptors for Hopper's copy engine (TMA).

#include <anywarp/tensor.hpp>
#include <cstdint>

#include "backends/numeric.hpp"

namespace anywarp::sm90 {

/// A box's rows are this long, and its 16-byte chunks are swizzled by the row: chunk ^ (row % 8).
inline constexpr int box_row_bytes = 128;

AW_SHARED_CODE constexpr bool can_swizzle(int box_bytes) {
  return box_bytes == 32 || box_bytes == 64 || box_bytes == 128;
}

/// The driver's CUtensorMap, or the emulator's MapShape.
struct alignas(64) TensorMap {
  std::uint64_t opaque[16];
};

/// A stack of matrices, or a stack of those, innermost axis first; and the box in which it is copied.
struct MapShape {
  void* data;
  int rank;
  std::uint64_t extents[4];
  std::uint64_t pitches[3];  // Bytes.
  int element_bytes, box_rows, box_bytes;
  bool swizzled;
};

/// By the driver, or by the emulator.
TensorMap encode_map(const MapShape& shape);

/// Whether the copy engine can address a matrix or a stack of them: it is not empty, and its
/// rows ascend in steps of 16 bytes.
bool can_map(const Tensor& matrices);

/// Copies boxes of `box_rows` rows, at most 256, swizzled if they can be. What lies outside a matrix is not stored,
/// and is loaded as zeros; but rows outside it load many times slower than rows inside.
TensorMap map_matrices(const Tensor& matrices, int box_rows, int box_bytes = box_row_bytes);

}  // namespace anywarp::sm90
