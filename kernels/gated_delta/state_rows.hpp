#pragma once

// A warp's rows of the state, as accumulators. The scan works on transposes, with a row for each element of a value and
// a column for each token or each element of a key. So every result is the next product's A operand without leaving its
// warp. Column c of any of them stands for index `Atom::carried_key(c)`.

#include "backends/tile/products.hpp"
#include "kernels/gated_delta/chunks.hpp"

namespace anywarp::gated_delta {

template <int columns>
using WarpRows = tile::Sums<tile::Atom, 1, columns / tile::Atom::cols>;

/// Calls `function(slot, atom, value, sum)` for each of a lane's sums, where `slot` tells its rows apart.
template <class Sums, class Function>
AW_DEVICE void for_each_sum(Sums& sums, Function function) {
  AW_UNROLL
  for (int j = 0; j < Sums::col_atoms; ++j) {
    AW_UNROLL
    for (int v = 0; v < tile::Atom::values; ++v) function(tile::Atom::c_slot(v), j, v, sums.atom[0][j][v]);
  }
}

/// Powers of two that bring each row's largest value to about 2^8 on its way into an f16 MMA, which leaves room for
/// the sums that are carried on from it. bf16 needs none.
template <class Unit>
struct Lift {
  static constexpr bool is_needed = std::is_same_v<Unit, F16>;
  static constexpr int least = 16;
  int exponent[tile::Atom::c_rows] = {};  // Biased.

  /// What is already in the accumulator must not overflow when it is lifted too: `beside` bounds that.
  template <class Sums>
  static AW_DEVICE Lift of(const Sums& sums, const Lift& beside = {}) {
    Lift lift;
    if constexpr (is_needed) {
      float largest[tile::Atom::c_rows] = {};
      for_each_sum(sums, [&](int slot, int /*j*/, int /*v*/, float sum) {
        largest[slot] = running_max(largest[slot], magnitude(sum));
      });
      AW_UNROLL
      for (int slot = 0; slot < tile::Atom::c_rows; ++slot) {
        const int own = bit_cast<int>(tile::reduce_lanes<tile::Atom::row_lanes>(largest[slot], tile::Max{})) >> 23;
        lift.exponent[slot] = greater(greater(own, beside.exponent[slot] - 60), +least);
      }
    }
    return lift;
  }

  AW_DEVICE float up(int slot) const { return is_needed ? bit_cast<float>((262 - exponent[slot]) << 23) : 1; }
  AW_DEVICE float down(int slot) const { return is_needed ? bit_cast<float>((exponent[slot] - 8) << 23) : 1; }
};

/// What a bf16 holds of it exactly.
AW_DEVICE float high_part(float value) { return bit_cast<float>(bit_cast<u32>(value) & 0xffff0000U); }

/// The columns that one step of a product takes.
inline constexpr int step_columns = 8 * tile::Atom::k_groups;

/// Those of step `step` as an A operand, with each row multiplied by `factor(slot)`.
template <class Unit, class Sums, class Factor>
AW_DEVICE void carry(const Sums& sums, int step, Factor factor, tile::Operand<Unit> (&operand)[tile::Atom::a_rows]) {
  WarpRows<step_columns> part;
  for_each_sum(part, [&](int slot, int j, int v, float& own) {
    own = sums.atom[0][step * part.col_atoms + j][v] * factor(slot);
  });
  tile::Atom::carry(tile::lane_index(), part.atom[0], operand);
}

/// Calls `function(address, left, right)` for this lane's pairs of a state, or of its columns from `first` on.
/// `row_at(row)` gives the address of one of the head's rows, or null.
template <class Sums, class RowAt, class Function>
AW_DEVICE void for_each_stored_pair(const Problem& p, Sums& sums, int row, int first, RowAt row_at, Function function) {
  using tile::Atom;
  AW_UNROLL
  for (int slot = 0; slot < Atom::c_rows; ++slot) {
    const int own = row + Sums::row(slot);
    auto* address = own < p.value_size ? row_at(own) : nullptr;
    if (address == nullptr) continue;
    AW_UNROLL
    for (int i = 0; i < Sums::col_atoms * Atom::values; i += 2) {
      const int j = i / Atom::values;
      const int v = i % Atom::values;
      const int column =
          Atom::carried_key(first + j * Atom::cols) + Atom::carried_key(Atom::c_col(tile::lane_index(), v));
      if (Atom::c_slot(v) == slot && column < p.key_size)
        function(address + column, sums.atom[0][j][v], sums.atom[0][j][v + 1]);
    }
  }
}

template <class Sums, class RowAt>
AW_DEVICE void load_state(const Problem& p, Sums& sums, int row, RowAt row_at) {
  for_each_stored_pair(p, sums, row, 0, row_at, [](const float* address, float& left, float& right) {
    const auto pair = simt::load_global<FloatPair>(address);
    left = pair.first;
    right = pair.second;
  });
}

template <class Sums, class RowAt>
AW_DEVICE void store_state(const Problem& p, const Sums& sums, int row, int first, RowAt row_at) {
  for_each_stored_pair(p, sums, row, first, row_at, [](float* address, float left, float right) {
    simt::store_global(address, FloatPair{left, right});
  });
}

}  // namespace anywarp::gated_delta
