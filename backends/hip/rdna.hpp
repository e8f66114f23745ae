#pragma once

// Primitives that RDNA 3 and 4 share: WMMA on 32 lanes. docs/architecture.md has the interface.

#include "backends/hip/vector_unit.hpp"

namespace anywarp::tile {

inline constexpr bool has_matrix_unit = true;

/// As on CDNA, the instruction gets b first, so an accumulator becomes the next operand without leaving its lane.
struct Wmma {
  static constexpr int rows = 16, cols = 16, k_groups = 2;
  static constexpr int a_rows = 1, values = 8, c_rows = 1;
  static constexpr int row_lanes = 0b10000, partial_lanes = 0;
  static constexpr bool has_matrix_loads = false;

  static AW_DEVICE int a_row(int lane, int /*index*/) { return lane & 15; }
  static AW_DEVICE int k_group(int lane) { return lane >> 4; }
  static AW_DEVICE constexpr int c_slot(int /*value*/) { return 0; }
  static AW_DEVICE int c_row(int lane, int /*slot*/) { return lane & 15; }

  template <class T>
  static AW_DEVICE void carry(int /*lane*/, const float (*c)[values], Operand<T> (&a)[a_rows]) {
    AW_UNROLL
    for (int w = 0; w < 4; ++w) a[0].word[w] = narrow_pair<T>(c[0][2 * w], c[0][2 * w + 1]);
  }
};

}  // namespace anywarp::tile
