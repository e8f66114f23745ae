#pragma once

// What the MMAs of sm_75 and later share: a 16 x 8 accumulator, and ldmatrix.

#include "backends/cuda/widen.hpp"

namespace anywarp::tile {

inline constexpr int lanes = 32;
inline constexpr bool has_matrix_unit = true;
/// A pass of the banks may serve four neighbouring chunks of two rows, so odd rows also swap their halves.
AW_DEVICE u32 row_swizzle(u32 row) { return row ^ (row & 1) << 2; }

template <int mask>
AW_DEVICE u32 exchange_xor(u32 value) {
  return simt::shuffle_xor(value, mask);
}

struct M16n8 {
  static constexpr int rows = 16, cols = 8, k_groups = 4;
  static constexpr int a_rows = 2, values = 4, c_rows = 2;
  static constexpr int row_lanes = 0b11, partial_lanes = 0;
  static constexpr bool has_matrix_loads = true;

  static AW_DEVICE int a_row(int lane, int index) { return (lane >> 2) + 8 * index; }
  static AW_DEVICE int b_row(int lane) { return lane >> 2; }
  static AW_DEVICE int k_group(int lane) { return lane & 3; }
  static AW_DEVICE constexpr int c_slot(int value) { return value / 2; }
  static AW_DEVICE int c_row(int lane, int slot) { return a_row(lane, slot); }
  static AW_DEVICE int c_col(int lane, int value) { return 2 * (lane & 3) + value % 2; }
  static AW_SHARED_CODE constexpr int carried_key(int column) { return column; }

  /// Four accumulators side by side already are an A operand in ldmatrix's order of k.
  template <class T>
  static AW_DEVICE void carry(int /*lane*/, const float (*c)[values], Operand<T> (&a)[a_rows]) {
    AW_UNROLL
    for (int w = 0; w < 4; ++w) {
      a[0].word[w] = narrow_pair<T>(c[w][0], c[w][1]);
      a[1].word[w] = narrow_pair<T>(c[w][2], c[w][3]);
    }
  }

  /// Loaded in the instruction's own order of registers, so that none has to move.
  template <class T, class Tile>
  static AW_DEVICE void load_a(int lane, const Tile& tile, int row, int chunk, Operand<T> (&a)[a_rows]) {
    AW_UNROLL
    for (int w = 0; w < 4; w += 2) {
      const Chunk loaded = ptx::ldmatrix_x4<false>(tile.offset(row, chunk + w, lane & 15, lane >> 4));
      a[0].word[w] = loaded.word[0];
      a[1].word[w] = loaded.word[1];
      a[0].word[w + 1] = loaded.word[2];
      a[1].word[w + 1] = loaded.word[3];
    }
  }

  template <class T, class Tile>
  static AW_DEVICE Operand<T> load_b(int lane, const Tile& tile, int row, int chunk) {
    return operand_from_halves<T>(ptx::ldmatrix_x4<false>(tile.offset(row, chunk, lane & 7, lane >> 3)));
  }

  template <class T, class Tile>
  static AW_DEVICE Operand<T> load_b_transposed(int lane, const Tile& tile, int k, int col) {
    return operand_from_halves<T>(ptx::ldmatrix_x4<true>(tile.offset(k, col / 8, lane, 0)));
  }
};

}  // namespace anywarp::tile
