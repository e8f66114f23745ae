#pragma once

// Primitives that gfx90a and gfx942 share: MFMA. docs/architecture.md has the interface.

#include "backends/hip/vector_unit.hpp"

namespace anywarp::tile {

inline constexpr bool has_matrix_unit = true;

/// The instruction gets b first, so it computes the transposed product. A lane then accumulates the same row that
/// it holds of a, and an accumulator becomes the next product's operand without leaving its lane.
template <int side>
struct Mfma {
  static constexpr int rows = side, cols = side, k_groups = lanes / side;
  static constexpr int a_rows = 1, values = side * side / lanes, c_rows = 1;
  static constexpr int row_lanes = lanes - side, partial_lanes = 0;
  static constexpr bool has_matrix_loads = false;

  static AW_DEVICE int a_row(int lane, int /*index*/) { return lane & (side - 1); }
  static AW_DEVICE int b_row(int lane) { return lane & (side - 1); }
  static AW_DEVICE int k_group(int lane) { return lane >> __builtin_ctz(side); }
  static AW_DEVICE constexpr int c_slot(int /*value*/) { return 0; }
  static AW_DEVICE int c_row(int lane, int /*slot*/) { return lane & (side - 1); }
  static AW_DEVICE int c_col(int lane, int value) { return 4 * k_group(lane) + value / 4 * 8 + value % 4; }

  template <class T>
  static AW_DEVICE void multiply(float (&c)[values], const Operand<T> (&a)[a_rows], const Operand<T>& b) {
    AW_UNROLL
    for (int w = 0; w < 2 * static_cast<int>(sizeof(T)); w += 2) {
      gcn::mfma<T>(c, {b.word[w], b.word[w + 1]}, {a[0].word[w], a[0].word[w + 1]});
    }
  }
};

struct Atom : Mfma<16> {
  /// Half as many instructions and register reads for the same products, which leaves the SIMD more for dequantising.
  using Wide = Mfma<32>;

  /// A lane carries four columns of each of two atoms, and they meet eight successive values of k.
  static AW_SHARED_CODE constexpr int carried_key(int column) {
    return (column & ~28) | (column & 12) << 1 | (column & 16) >> 2;
  }

  template <class T>
  static AW_DEVICE void carry(int /*lane*/, const float (*c)[values], Operand<T> (&a)[a_rows]) {
    AW_UNROLL
    for (int w = 0; w < 4; ++w) {
      const float* pair = c[w / 2] + 2 * (w % 2);
      a[0].word[w] = narrow_pair<T>(pair[0], pair[1]);
    }
  }
};

using StreamAtom = Atom;

}  // namespace anywarp::tile
