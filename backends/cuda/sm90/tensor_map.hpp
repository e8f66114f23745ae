#pragma once

// Descriptors for Hopper's copy engine (TMA).

#include <cuda.h>

#include <anywarp/tensor.hpp>

namespace anywarp::sm90 {

/// A box's rows are this long, and its 16-byte chunks are swizzled by the row: chunk ^ (row % 8).
inline constexpr int box_row_bytes = 128;

/// Whether the copy engine can address the matrix: it is not empty, and its rows ascend in steps of 16 bytes.
bool can_map(const Tensor& matrix);

/// Copies boxes of `box_rows` rows, at most 256. What lies outside the matrix arrives as zeros.
CUtensorMap map_matrix(const Tensor& matrix, int box_rows);

}  // namespace anywarp::sm90
