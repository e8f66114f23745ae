#pragma once

// A warp's products over one K tile. A dot product does not care about the order of k, so long as both operands
// agree; each function here pairs two loads that do.

#include "backends/tile/half_loads.hpp"
#include "backends/tile/shared_tile.hpp"
#include "backends/tile/sums.hpp"

namespace anywarp::tile {

/// sums += a · bᵀ for one operand of each atom. `b_of(j)` gives column atom j's.
template <class Atom, int row_atoms, int col_atoms, class A, class LoadB>
AW_DEVICE void multiply_atoms(Sums<Atom, row_atoms, col_atoms>& sums, const A (&a)[row_atoms][Atom::a_rows],
                              LoadB b_of) {
  AW_UNROLL
  for (int j = 0; j < col_atoms; ++j) {
    const A b = b_of(j);
    AW_UNROLL
    for (int i = 0; i < row_atoms; ++i) Atom::multiply(sums.atom[i][j], a[i], b);
  }
}

/// One slab (16 values of k a lane) of 8-bit A operands. `widen(low, high)` makes an operand of eight bytes, and
/// `b_of(j, half)` gives column atom j's operand for the first or second eight.
template <class Atom, int row_atoms, int col_atoms, class Bytes, class Widen, class LoadB>
AW_DEVICE void multiply_slab(Sums<Atom, row_atoms, col_atoms>& sums, const Bytes& bytes, int stage, int slab,
                             Widen widen, LoadB b_of) {
  Chunk raw[row_atoms][Atom::a_rows];
  AW_UNROLL
  for (int r = 0; r < row_atoms * Atom::a_rows; ++r) {
    raw[r / Atom::a_rows][r % Atom::a_rows] = bytes.load(stage, r / Atom::a_rows, r % Atom::a_rows, slab);
  }
  AW_UNROLL
  for (int half = 0; half < 2; ++half) {
    decltype(widen(0U, 0U)) a[row_atoms][Atom::a_rows];
    AW_UNROLL
    for (int r = 0; r < row_atoms * Atom::a_rows; ++r) {
      const Chunk& chunk = raw[r / Atom::a_rows][r % Atom::a_rows];
      a[r / Atom::a_rows][r % Atom::a_rows] = widen(chunk.word[2 * half], chunk.word[2 * half + 1]);
    }
    multiply_atoms(sums, a, [&](int j) { return b_of(j, half); });
  }
}

/// Whether operands are floats for FMAs, and not packed for a matrix unit.
inline constexpr bool multiplies_floats = sizeof(Operand<F16>) > sizeof(Chunk);

/// A slab of FMAs is hundreds of instructions, and unrolling several makes compilers spill.
template <int slabs, class Bytes, class Function>
AW_DEVICE void for_each_slab(Function function) {
  if constexpr (multiplies_floats && Bytes::shared_bytes > 0) {
    AW_ROLLED
    for (int slab = 0; slab < slabs; ++slab) function(slab);
  } else {
    AW_UNROLL
    for (int slab = 0; slab < slabs; ++slab) function(slab);
  }
}

/// sums += (int8 rows) · (half rows)ᵀ over `slabs` slabs. The warp's halves start at `b_row` and at element `k`.
template <class T, int slabs, class Atom, int row_atoms, int col_atoms, class Bytes, class Halves>
AW_DEVICE void multiply_int8_by_halves(Sums<Atom, row_atoms, col_atoms>& sums, const Bytes& bytes, const Halves& halves,
                                       int stage, int b_row, int k) {
  const int lane_row = b_row + Atom::b_row(lane_index());
  const int lane_chunk = k / 8 + 2 * Atom::k_group(lane_index());
  const auto multiply_into = [&](Sums<Atom, row_atoms, col_atoms>& target) {
    for_each_slab<slabs, Bytes>([&](int slab) {
      multiply_slab(
          target, bytes, stage, slab, [](u32 low, u32 high) { return operand_from_int8<Unit<T>>(low, high); },
          [&](int j, int half) {
            return operand_from_halves<Unit<T>>(
                halves.tile(stage).load(lane_row + j * Atom::cols, lane_chunk + 2 * Atom::k_groups * slab + half));
          });
    });
  };
  if constexpr (Halves::rescaled) {
    Sums<Atom, row_atoms, col_atoms> scaled;
    multiply_into(scaled);
    sums.add_scaled(scaled, [&](int col) { return halves.factor(stage, b_row + col); });
  } else {
    multiply_into(sums);
  }
}

template <class Floats>
AW_DEVICE void scale_floats([[maybe_unused]] Floats& operand, [[maybe_unused]] float factor) {
  if constexpr (sizeof(Floats) > sizeof(Chunk)) {
    AW_UNROLL
    for (float& value : operand.value) value *= factor;
  }
}

/// Which operands hold e4m3fnuz. Only a platform that declares `has_fnuz` is given any.
struct Fp8Formats {
  bool a_is_fnuz = false;
  bool b_is_fnuz = false;

  AW_DEVICE float product_scale() const { return fp8_product_scale * (a_is_fnuz ? 0.5F : 1) * (b_is_fnuz ? 0.5F : 1); }
};

/// sums += (fp8 rows) · (fp8 rows)ᵀ over `slabs` slabs, with each column multiplied by `factor(column)`, which must
/// include `formats.product_scale()`.
template <int slabs, class Atom, int row_atoms, int col_atoms, class Bytes, class Tile, class Factor>
AW_DEVICE void multiply_fp8(Sums<Atom, row_atoms, col_atoms>& sums, const Bytes& a, int stage, const Tile& b, int b_row,
                            int k, Fp8Formats formats, Factor factor) {
  const auto multiply_into = [&](Sums<Atom, row_atoms, col_atoms>& target) {
    for_each_slab<slabs, Bytes>([&](int slab) {
      const int lane_row = Atom::b_row(lane_index());
      Chunk raw[col_atoms];
      AW_UNROLL
      for (int j = 0; j < col_atoms; ++j) {
        raw[j] = b.load(b_row + j * Atom::cols + lane_row, k / 16 + slab * Atom::k_groups + Atom::k_group(lane_index()));
      }
      multiply_slab(
          target, a, stage, slab, [&](u32 low, u32 high) { return operand_from_fp8(low, high, formats.a_is_fnuz); },
          [&](int j, int half) {
            auto operand = operand_from_fp8(raw[j].word[2 * half], raw[j].word[2 * half + 1], formats.b_is_fnuz);
            if constexpr (multiplies_floats) scale_floats(operand, factor(j * Atom::cols + lane_row));
            return operand;
          });
    });
  };
  // Floats can be scaled before they are multiplied, which saves the second set of sums.
  if constexpr (multiplies_floats) {
    multiply_into(sums);
  } else {
    Sums<Atom, row_atoms, col_atoms> unscaled;
    multiply_into(unscaled);
    sums.add_scaled(unscaled, factor);
  }
}

/// sums += a · bᵀ for two tiles of halves, over their whole width. T is a type that the unit takes.
template <class T, int row_atoms, int col_atoms, class TileA, class TileB>
AW_DEVICE void multiply_halves(Sums<Atom, row_atoms, col_atoms>& sums, const TileA& a_tile, int a_row,
                               const TileB& b_tile, int b_row) {
  const int lane = lane_index();
  AW_UNROLL
  for (int chunk = 0; chunk < TileA::chunks; chunk += Atom::k_groups) {
    Operand<T> a[row_atoms][Atom::a_rows];
    AW_UNROLL
    for (int i = 0; i < row_atoms; ++i) load_a<Atom>(lane, a_tile, a_row + i * Atom::rows, chunk, a[i]);
    multiply_atoms(sums, a, [&](int j) { return load_b<Atom, T>(lane, b_tile, b_row + j * Atom::cols, chunk); });
  }
}

/// sums += weights · values, as attention's second product: `weights` are rounded to T in their registers, and
/// `values` has one row for each of their columns.
template <class T, int row_atoms, int col_atoms, int k_atoms, class Tile>
AW_DEVICE void multiply_carried(Sums<Atom, row_atoms, col_atoms>& sums, const Sums<Atom, row_atoms, k_atoms>& weights,
                                const Tile& values) {
  constexpr int atoms_an_operand = 8 * Atom::k_groups / Atom::cols;
  static_assert(k_atoms % atoms_an_operand == 0);
  const int lane = lane_index();
  AW_UNROLL
  for (int first = 0; first < k_atoms; first += atoms_an_operand) {
    Operand<T> a[row_atoms][Atom::a_rows];
    AW_UNROLL
    for (int i = 0; i < row_atoms; ++i) Atom::carry(lane, &weights.atom[i][first], a[i]);
    multiply_atoms(sums, a,
                   [&](int j) { return load_b_transposed<Atom, T>(lane, values, first * Atom::cols, j * Atom::cols); });
  }
}

}  // namespace anywarp::tile
