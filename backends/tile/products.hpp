#pragma once

// A warp's products over one K tile. A dot product does not care about the order of k, so long as both operands
// agree; each function here pairs two loads that do.

#include "backends/tile/half_loads.hpp"
#include "backends/tile/k_loop.hpp"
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

/// The same for `depths` operands of each atom, in a software pipeline: `b_of(j, depth)` comes `lead` column atoms
/// early, and `a_of(row, depth)` among the MMAs of the depth before. `row` counts a lane's rows over all its atoms.
/// `Copying::interleaved` needs the default lead, a quarter of the MMAs.
template <int depths, int lead = 0, class Atom, int row_atoms, int col_atoms, class LoadA, class LoadB, class Progress>
AW_DEVICE void multiply_ahead(Sums<Atom, row_atoms, col_atoms>& sums, LoadA a_of, LoadB b_of, Progress progress) {
  constexpr int calls = depths * col_atoms, early = lead > 0 ? lesser(lead, calls) : calls / 4;
  constexpr int rows = row_atoms * Atom::a_rows;
  static_assert(lead > 0 || (calls % 4 == 0 && depths <= 4));
  decltype(a_of(0, 0)) a[depths][row_atoms][Atom::a_rows], b[calls];
  AW_UNROLL
  for (int r = 0; r < rows; ++r) a[0][r / Atom::a_rows][r % Atom::a_rows] = a_of(r, 0);
  AW_UNROLL
  for (int call = -early; call < calls; ++call) {
    if (call >= 0) progress(calls);
    if (const int later = call + early; later < calls) b[later] = b_of(later % col_atoms, later / col_atoms);
    const int depth = call / col_atoms;
    const int j = call % col_atoms;
    AW_UNROLL
    for (int r = 0; call >= 0 && r < rows; ++r) {
      const int i = r / Atom::a_rows;
      if (depth + 1 < depths && r * col_atoms / rows == j) a[depth + 1][i][r % Atom::a_rows] = a_of(r, depth + 1);
      if ((r + 1) % Atom::a_rows == 0) Atom::multiply(sums.atom[i][j], a[depth][i], b[call]);
    }
  }
}

/// The first or second eight bytes of a chunk, made an operand by `widen(low, high)`.
template <class Widen>
AW_DEVICE auto widen_half(const Chunk& chunk, int half, Widen widen) {
  return widen(half == 0 ? chunk.word[0] : chunk.word[2], half == 0 ? chunk.word[1] : chunk.word[3]);
}

/// sums += (8-bit rows) · bᵀ over `slabs` slabs, each of 16 values of k a lane. `widen(row, low, high)` makes a row's
/// operand, and `b_of(j, slab, half)` gives column atom j's for the first or second eight.
template <int slabs, class Atom, int row_atoms, int col_atoms, class Bytes, class Widen, class LoadB>
AW_DEVICE void multiply_slabs(Sums<Atom, row_atoms, col_atoms>& sums, const Bytes& bytes, int stage, Widen widen,
                              LoadB b_of) {
  // Both halves load the same chunks, and compilers merge those loads where the loop is unrolled.
  const auto multiply_half = [&](int slab, int half) {
    decltype(widen(0, 0U, 0U)) a[row_atoms][Atom::a_rows];
    AW_UNROLL
    for (int r = 0; r < row_atoms * Atom::a_rows; ++r) {
      const int row = r / Atom::a_rows * Atom::rows + Atom::a_row(lane_index(), r % Atom::a_rows);
      a[r / Atom::a_rows][r % Atom::a_rows] =
          widen_half(bytes.load(stage, r / Atom::a_rows, r % Atom::a_rows, slab), half,
                     [&](u32 low, u32 high) { return widen(row, low, high); });
    }
    multiply_atoms(sums, a, [&](int j) { return b_of(j, slab, half); });
  };
  if constexpr (!has_matrix_unit && Bytes::shared_bytes > 0) {
    // One half is hundreds of FMAs, and unrolling several makes compilers spill.
    AW_ROLLED
    for (int step = 0; step < 2 * slabs; ++step) multiply_half(step / 2, step % 2);
  } else {
    AW_UNROLL
    for (int step = 0; step < 2 * slabs; ++step) multiply_half(step / 2, step % 2);
  }
}

/// What a product with `operand_from_int8` must be multiplied by.
template <class T>
inline constexpr float int8_product_scale = std::is_same_v<CodeHalf<Unit<T>>, BF16> ? 64 : 1;

/// sums += (int8 rows) · (half rows)ᵀ over `slabs` slabs. The warp's halves start at `b_row` and at element `k`.
template <class T, int slabs, Copying copying = Copying::first, class Atom, int row_atoms, int col_atoms, class Bytes,
          class Halves, class Progress = NoCopies>
AW_DEVICE void multiply_int8_by_halves(Sums<Atom, row_atoms, col_atoms>& sums, const Bytes& bytes, const Halves& halves,
                                       int stage, int b_row, int k, [[maybe_unused]] Progress progress = {}) {
  const int lane_row = b_row + Atom::b_row(lane_index());
  const int lane_chunk = k / 8 + 2 * Atom::k_group(lane_index());
  const auto widen = [](int /*row*/, u32 low, u32 high) { return operand_from_int8<Unit<T>>(low, high); };
  const auto b_of = [&](int j, int slab, int half) {
    return operand_from_halves<Unit<T>>(
        halves.tile(stage).load(lane_row + j * Atom::cols, lane_chunk + 2 * Atom::k_groups * slab + half));
  };
  if constexpr (copying == Copying::interleaved) {
    const auto a_of = [&](int r, int depth) {
      return widen_half(bytes.load(stage, r / Atom::a_rows, r % Atom::a_rows, depth / 2), depth % 2,
                        [&](u32 low, u32 high) { return widen(0, low, high); });
    };
    multiply_ahead<2 * slabs>(
        sums, a_of, [&](int j, int depth) { return b_of(j, depth / 2, depth % 2); }, progress);
  } else if constexpr (Halves::rescaled) {
    Sums<Atom, row_atoms, col_atoms> scaled;
    multiply_slabs<slabs>(scaled, bytes, stage, widen, b_of);
    sums.add_scaled(scaled, [&](int col) { return halves.factor(stage, b_row + col); });
  } else {
    multiply_slabs<slabs>(sums, bytes, stage, widen, b_of);
  }
}

/// Which operands hold e4m3fnuz. Only a platform that declares `has_fnuz` is given any.
struct Fp8Formats {
  bool a_is_fnuz = false;
  bool b_is_fnuz = false;

  AW_DEVICE float product_scale() const { return fp8_product_scale * (a_is_fnuz ? 0.5F : 1) * (b_is_fnuz ? 0.5F : 1); }
};

/// sums += (fp8 rows) · (fp8 rows)ᵀ over `slabs` slabs, with each row multiplied by `row_factor(row, later)` and each
/// column by `factor(column, later)`, which must include `formats.product_scale()`. `later` is a constant to add.
/// `by_columns` takes a column atom at a time, which saves most of a second accumulator.
template <int slabs, bool by_columns = false, class Atom, int row_atoms, int col_atoms, class Bytes, class Tile,
          class RowFactor, class Factor>
AW_DEVICE void multiply_fp8(Sums<Atom, row_atoms, col_atoms>& sums, const Bytes& a, int stage, const Tile& b, int b_row,
                            int k, Fp8Formats formats, RowFactor row_factor, Factor factor) {
  const int lane_col = Atom::b_row(lane_index());
  const int lane_chunk = k / 16 + Atom::k_group(lane_index());
  const auto widen = [&](int /*row*/, u32 low, u32 high) { return operand_from_fp8(low, high, formats.a_is_fnuz); };
  const auto b_of = [&](int j, int slab, int half) {
    return widen_half(b.load(b_row + j * Atom::cols + lane_col, lane_chunk + slab * Atom::k_groups), half,
                      [&](u32 low, u32 high) { return operand_from_fp8(low, high, formats.b_is_fnuz); });
  };
  if constexpr (multiplies_floats) {
    // Floats can be scaled before they are multiplied, which saves the second set of sums.
    const auto scaled = [](auto operand, float own) {
      AW_UNROLL
      for (float& value : operand.value) value *= own;
      return operand;
    };
    multiply_slabs<slabs>(
        sums, a, stage, [&](auto row, u32 low, u32 high) { return scaled(widen(row, low, high), row_factor(row, 0)); },
        [&](auto j, int slab, int half) { return scaled(b_of(j, slab, half), factor(lane_col, j * Atom::cols)); });
  } else if constexpr (by_columns) {
    static_assert(Atom::a_rows == 1 && Atom::c_rows == 1);
    Operand<Fp8Unit> rows[2 * slabs][row_atoms][1];
    AW_UNROLL
    for (int r = 0; r < 2 * slabs * row_atoms; ++r) {
      const int depth = r / row_atoms;
      rows[depth][r % row_atoms][0] = widen_half(a.load(stage, r % row_atoms, 0, depth / 2), depth % 2,
                                                 [&](u32 low, u32 high) { return widen(0, low, high); });
    }
    AW_UNROLL
    for (int j = 0; j < col_atoms; ++j) {
      Sums<Atom, row_atoms, 1> unscaled;
      AW_UNROLL
      for (int depth = 0; depth < 2 * slabs; ++depth)
        multiply_atoms(unscaled, rows[depth], [&](int /*only*/) { return b_of(j, depth / 2, depth % 2); });
      AW_UNROLL
      for (int r = 0; r < unscaled.registers; ++r) {
        const int i = r / Atom::values;
        const int v = r % Atom::values;
        const float own = row_factor(sums.row(0), sums.row_offset(i)) *
                          factor(sums.first_column(), j * Atom::cols + Atom::c_col(0, v));
        sums.atom[i][j][v] += unscaled.atom[i][0][v] * own;
      }
    }
    // Here, or clang would keep every product until after the next table of scales.
    sums.for_each([](int /*row*/, int /*col*/, float& sum) { sum = simt::in_vgpr(sum); });
  } else {
    Sums<Atom, row_atoms, col_atoms> unscaled;
    multiply_slabs<slabs>(unscaled, a, stage, widen, b_of);
    sums.add_scaled(
        unscaled, [&](int held) { return row_factor(sums.row(0), sums.row_offset(held)); },
        [&](int col) { return factor(sums.first_column(), col - sums.first_column()); });
  }
}

/// sums += a · bᵀ over `chunks` of a tile of halves. `load(atom, chunk, operands)` loads a's. T is a type that the unit
/// takes.
template <class T, int chunks, Copying copying = Copying::first, class Atom, int row_atoms, int col_atoms, class LoadA,
          class TileB, class Progress = NoCopies>
AW_DEVICE void multiply_by_halves(Sums<Atom, row_atoms, col_atoms>& sums, LoadA load, const TileB& b_tile, int b_row,
                                  int first_chunk, Progress progress = {}) {
  const auto multiply_step = [&](int chunk) {
    Operand<T> a[row_atoms][Atom::a_rows];
    AW_UNROLL
    for (int i = 0; i < row_atoms; ++i) load(i, chunk, a[i]);
    multiply_atoms(sums, a, [&](int j) {
      progress(chunks / Atom::k_groups * col_atoms);
      return load_b<Atom, T>(lane_index(), b_tile, b_row + j * Atom::cols, chunk);
    });
  };
  if constexpr (copying == Copying::interleaved) {
    const auto a_of = [&](int i, int depth) {
      Operand<T> a[Atom::a_rows];
      load(i, first_chunk + depth * Atom::k_groups, a);
      return a[0];
    };
    const auto b_of = [&](int j, int depth) {
      return load_b<Atom, T>(lane_index(), b_tile, b_row + j * Atom::cols, first_chunk + depth * Atom::k_groups);
    };
    multiply_ahead<chunks / Atom::k_groups>(sums, a_of, b_of, progress);
  } else if constexpr (!has_matrix_unit) {
    AW_ROLLED
    for (int chunk = 0; chunk < chunks; chunk += Atom::k_groups) multiply_step(first_chunk + chunk);
  } else {
    AW_UNROLL
    for (int chunk = 0; chunk < chunks; chunk += Atom::k_groups) multiply_step(first_chunk + chunk);
  }
}

/// The same over the whole width of two tiles.
template <class T, class Target, class TileA, class TileB>
AW_DEVICE void multiply_halves(Target& sums, const TileA& a_tile, int a_row, const TileB& b_tile, int b_row) {
  const auto load = [&](int i, int chunk, auto& a) {
    load_a<Atom>(lane_index(), a_tile, a_row + i * Atom::rows, chunk, a);
  };
  multiply_by_halves<T, TileA::chunks>(sums, load, b_tile, b_row, 0);
}

/// Sums as the A operands of a next product, as attention's weights are. Their column c meets k =
/// `Atom::carried_key(c)`. They are rounded to T at once, which halves their registers; without a matrix unit they
/// wait, since each lane then holds a whole row.
template <class T, int row_atoms, int k_atoms>
class Carried {
 public:
  static constexpr int depth = 8 * Atom::k_groups, step_atoms = depth / Atom::cols, steps = k_atoms / step_atoms;
  static_assert(k_atoms % step_atoms == 0);
  using Step = Operand<T>[row_atoms][Atom::a_rows];

  AW_DEVICE void take(const Sums<Atom, row_atoms, k_atoms>& sums) {
    if constexpr (!has_matrix_unit) {
      held_ = sums;
    } else {
      AW_UNROLL
      for (int step = 0; step < steps; ++step) carry(sums, step, held_[step]);
    }
  }

  /// sums += this · values, where `value_of(k, column)` loads a B operand.
  template <int col_atoms, class ValueOf>
  AW_DEVICE void multiply(Sums<Atom, row_atoms, col_atoms>& sums, ValueOf value_of) const {
    AW_UNROLL
    for (int step = 0; step < steps; ++step) {
      if constexpr (!has_matrix_unit) {
        Step a;
        carry(held_, step, a);
        // A column at a time: compilers would otherwise widen many at once, and spill.
        AW_UNROLL
        for (int j = 0; j < col_atoms; ++j) {
          simt::keep_in_place(j, [&] {
            const Operand<T> b = value_of(step * depth, j * Atom::cols);
            AW_UNROLL
            for (int i = 0; i < row_atoms; ++i) Atom::multiply(sums.atom[i][j], a[i], b);
          });
        }
      } else {
        multiply_atoms(sums, held_[step], [&](int j) { return value_of(step * depth, j * Atom::cols); });
      }
    }
  }

  /// The same, with each column of the product multiplied by `factor(column)`. It goes an atom at a time, which saves
  /// a second set of sums.
  template <int col_atoms, class ValueOf, class Factor>
  AW_DEVICE void multiply_scaled(Sums<Atom, row_atoms, col_atoms>& sums, ValueOf value_of, Factor factor) const {
    AW_UNROLL
    for (int j = 0; j < col_atoms; ++j) {
      Sums<Atom, row_atoms, 1> product;
      multiply(product, [&](int k, int /*only*/) { return value_of(k, j * Atom::cols); });
      AW_UNROLL
      for (int r = 0; r < product.registers; ++r) {
        const int v = r % Atom::values;
        sums.atom[r / Atom::values][j][v] +=
            product.atom[r / Atom::values][0][v] * factor(j * Atom::cols + Atom::c_col(lane_index(), v));
      }
    }
  }

 private:
  static AW_DEVICE void carry(const Sums<Atom, row_atoms, k_atoms>& sums, int step, Step& a) {
    AW_UNROLL
    for (int i = 0; i < row_atoms; ++i) Atom::carry(lane_index(), &sums.atom[i][step * step_atoms], a[i]);
  }

  std::conditional_t<!has_matrix_unit, Sums<Atom, row_atoms, k_atoms>, Step[steps]> held_ = {};
};

}  // namespace anywarp::tile
