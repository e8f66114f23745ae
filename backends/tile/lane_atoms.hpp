#pragma once

// Atoms for chips with no matrix unit: a lane holds one sum of each, so a warp's tile of atoms is a block of dot
// products in registers. Their includer defines `add_dot`, and `operand_from_lanes`, which takes a value from each of
// eight.

#include "isa/simt.hpp"

namespace anywarp::tile {

inline constexpr bool has_matrix_unit = false;

/// Eight neighbouring lanes share a row of a.
struct LaneRows {
  static constexpr int rows = lanes / 8, a_rows = 1, values = 1, c_rows = 1;
  static constexpr bool has_matrix_loads = false;

  static AW_DEVICE int a_row(int lane, int /*index*/) { return lane >> 3; }
  static AW_DEVICE constexpr int c_slot(int /*value*/) { return 0; }
  static AW_DEVICE int c_row(int lane, int /*slot*/) { return lane >> 3; }

  template <class T>
  static AW_DEVICE void multiply(float (&c)[values], const Operand<T> (&a)[a_rows], const Operand<T>& b) {
    add_dot(c[0], a[0], b);
  }
};

/// The eight take a column each.
struct Atom : LaneRows {
  static constexpr int cols = 8, k_groups = 1, row_lanes = 0b111, partial_lanes = 0;

  static AW_DEVICE int b_row(int lane) { return lane & 7; }
  static AW_DEVICE int k_group(int /*lane*/) { return 0; }
  static AW_DEVICE int c_col(int lane, int /*value*/) { return lane & 7; }
  static AW_SHARED_CODE constexpr int carried_key(int column) { return column; }

  template <class T>
  static AW_DEVICE void carry(int lane, const float (*c)[values], Operand<T> (&a)[a_rows]) {
    a[0] = operand_from_lanes<T>(c[0][0], lane & ~7);
  }
};

/// The eight split k, so that they load 128 contiguous bytes of the row, and no product is wasted on one token.
struct StreamAtom : LaneRows {
  static constexpr int cols = 1, k_groups = 8, row_lanes = 0, partial_lanes = 0b111;

  static AW_DEVICE int b_row(int /*lane*/) { return 0; }
  static AW_DEVICE int k_group(int lane) { return lane & 7; }
  static AW_DEVICE int c_col(int /*lane*/, int /*value*/) { return 0; }
};

}  // namespace anywarp::tile
