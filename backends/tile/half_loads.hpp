#pragma once

// Operands from shared tiles of halves: by the backend's matrix loads where it has them, else by plain ones.

#include "primitives.hpp"

namespace anywarp::tile {

template <class Atom, class T, class Tile>
AW_DEVICE void load_a(int lane, const Tile& tile, int row, int chunk, Operand<T> (&a)[Atom::a_rows]) {
  if constexpr (Atom::has_matrix_loads) {
    Atom::load_a(lane, tile, row, chunk, a);
  } else {
    static_assert(Atom::a_rows == 1);
    a[0] = operand_from_halves<T>(tile.load(row + Atom::a_row(lane, 0), chunk + Atom::k_group(lane)));
  }
}

template <class Atom, class T, class Tile>
AW_DEVICE Operand<T> load_b(int lane, const Tile& tile, int row, int chunk) {
  if constexpr (Atom::has_matrix_loads) {
    return Atom::template load_b<T>(lane, tile, row, chunk);
  } else {
    return operand_from_halves<T>(tile.load(row + Atom::b_row(lane), chunk + Atom::k_group(lane)));
  }
}

/// A B operand from a tile whose rows run along k. Only a backend with matrix loads has it.
template <class Atom, class T, class Tile>
AW_DEVICE Operand<T> load_b_transposed(int lane, const Tile& tile, int k, int col) {
  return Atom::template load_b_transposed<T>(lane, tile, k, col);
}

}  // namespace anywarp::tile
