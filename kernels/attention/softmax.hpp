#pragma once

// The online softmax of a warp's rows, over sums in registers. The tile and the native kernels share it.

#include "backends/tile/shared_tile.hpp"
#include "backends/tile/sums.hpp"
#include "kernels/attention/results.hpp"

namespace anywarp::attention {

/// `Weight` is the type to which the weights are rounded for the second product.
template <class Weight, int row_atoms>
class Softmax {
 public:
  static constexpr int rows = row_atoms * tile::Atom::c_rows;
  /// Weights are 2^lift times too large, so that small ones stay clear of f16's subnormals.
  static constexpr int lift = std::is_same_v<Weight, F16> ? 14 : 0;
  static constexpr float unlift = 1.0F / (1 << lift);

  template <int col_atoms>
  using Sums = tile::Sums<tile::Atom, row_atoms, col_atoms>;

  /// `first_row` is the warp's, within its tile.
  AW_DEVICE explicit Softmax(int first_row) : first_row_(first_row) {
    AW_UNROLL
    for (Denominator& own : seen_) own = {lowest_float, 0};
  }

  /// Turns the products with a block's keys, from `first_key` on, into scores. The unit is read from shared memory,
  /// and only in the rare blocks that need it, which spares the others its registers.
  template <int col_atoms>
  AW_DEVICE void score(const Problem& p, tile::SharedRecord<Unit> record, int index, int block_keys, bool masked,
                       int first_key, Sums<col_atoms>& products) const {
    if (p.scoring.plain && !masked) return;
    const Unit unit = record.load();
    const KeyBlock block = unit.block(index, block_keys);
    const int lane_key = first_key + tile::Atom::carried_key(products.first_column());
    if (!p.scoring.plain) {
      products.for_each([&](int /*row*/, int /*col*/, float& sum) { sum = p.scoring.scaled(sum, block.cached); });
      if (p.scoring.softcap > 0)
        products.for_each([&](int /*row*/, int /*col*/, float& sum) { sum = p.scoring.capped(sum); });
    }
    AW_UNROLL
    for (int held = 0; held < rows; ++held) {
      const int row = first_row_ + products.row(held);
      const int position = unit.position(p, row);
      if (p.scoring.slopes != nullptr) {
        const auto slope = tile::GlobalMemory::load<float>(p.scoring.slopes + unit.query_head(p, row));
        const auto distance = static_cast<float>(block.first + lane_key - position);
        products.for_each_offset_in_row(held, [&](int col, float& sum) {
          sum += slope * (distance + static_cast<float>(tile::Atom::carried_key(col)));
        });
      }
      if (!masked) continue;
      const KeyRange all = visible_keys(p, block, position);
      const KeyRange own{all.begin - lane_key, all.end - lane_key};
      products.for_each_offset_in_row(
          held, [&](int col, float& sum) { sum = own.holds(tile::Atom::carried_key(col)) ? sum : minus_infinity(); });
    }
  }

  /// Turns scores into weights. Earlier sums must then be passed to `shrink`.
  template <int col_atoms>
  AW_DEVICE void absorb(Sums<col_atoms>& scores, float rate) {
    AW_UNROLL
    for (int held = 0; held < rows; ++held) {
      const float peak = scores.reduce_row(held, seen_[held].peak, [](float a, float b) { return running_max(a, b); });
      kept_[held] = power_of_two((seen_[held].peak - peak) * rate);
      float sum = seen_[held].sum * kept_[held];
      scores.for_each_in_row(held, [&](int /*col*/, float& score) {
        // The difference comes first: it is exact near the peak, however large the scores are.
        score = power_of_two((score - peak) * rate + lift);
        sum += score;
      });
      seen_[held] = {peak, sum};
    }
  }

  template <int col_atoms>
  AW_DEVICE void shrink(Sums<col_atoms>& output) const {
    AW_UNROLL
    for (int held = 0; held < rows; ++held) {
      output.for_each_in_row(held, [&](int /*col*/, float& sum) { sum *= kept_[held]; });
    }
  }

  /// Once, after the last block: until then each lane has summed only its own columns.
  AW_DEVICE void total_lanes() {
    AW_UNROLL
    for (Denominator& own : seen_) own.sum = tile::reduce_lanes<tile::Atom::row_lanes>(own.sum, tile::Sum{}) * unlift;
  }

  /// Joins the softmaxes of `parts` warps that shared out the keys, through shared memory from `base`. `shrink` then
  /// brings each one's sums to the common peak. By the whole block; a warp of a later `part` only waits.
  template <int parts, int tile_rows>
  AW_DEVICE void join(int part, int base, float rate) {
    const auto offset = [&](int from, int held) {
      return base + 8 * (from * tile_rows + first_row_ + Sums<1>::row(held));
    };
    AW_UNROLL
    for (int held = 0; held < rows; ++held) {
      if (part < parts && leads()) simt::store_shared(offset(part, held), seen_[held]);
    }
    simt::barrier();
    AW_UNROLL
    for (int held = 0; held < rows; ++held) {
      Denominator total{lowest_float, 0};
      for (int from = 0; from < parts; ++from) {
        total.peak = running_max(total.peak, simt::load_shared<Denominator>(offset(from, held)).peak);
      }
      for (int from = 0; from < parts; ++from) {
        const auto other = simt::load_shared<Denominator>(offset(from, held));
        total.sum += other.sum * power_of_two((other.peak - total.peak) * rate);
      }
      kept_[held] = power_of_two((seen_[held].peak - total.peak) * rate);
      seen_[held] = total;
    }
  }

  /// Stores the rows, as halves of type T or as a part. `factor` is what their sums still have to be multiplied by.
  template <class T, int col_atoms>
  AW_DEVICE void store(const Arguments& a, const Unit& unit, Sums<col_atoms>& output, float factor) const {
    using Memory = tile::GlobalMemory;
    const int columns = a.problem.head_size;
    AW_UNROLL
    for (int held = 0; held < rows; ++held) {
      const int row = first_row_ + output.row(held);
      const bool written = row < unit.rows;
      RowTarget target =
          written ? close_row<Memory>(a, unit, row, seen_[held], leads()) : RowTarget{a.problem.out.data};
      target.factor *= factor;
      if constexpr (tile::Atom::has_matrix_loads) {
        if (unit.parts == 1 && a.problem.out.format.packed) {
          tile::for_each_chunk_in_row<T>(output, held, target.factor, [&](int col, const Chunk& halves) {
            if (written && col < columns) Memory::store(target.address + 2 * col, target.padding ? Chunk{} : halves);
          });
          continue;
        }
      }
      if (!written) continue;
      if (tile::Atom::values == 1 || target.padding || !(target.partial || a.problem.out.format.packed)) {
        output.for_each_in_row(held, [&](int col, float sum) {
          if (col < columns) target.store<T, Memory>(col, sum);
        });
      } else if (target.partial) {
        output.for_each_pair_in_row(held, [&](int col, float left, float right) {
          if (col < columns)
            Memory::store(target.address + 4 * col, FloatPair{left * target.factor, right * target.factor});
        });
      } else if constexpr (!tile::Atom::has_matrix_loads) {
        output.for_each_pair_in_row(held, [&](int col, float left, float right) {
          if (col < columns)
            Memory::store(target.address + 2 * col, narrow_pair<T>(left * target.factor, right * target.factor));
        });
      }
    }
  }

 private:
  static AW_DEVICE bool leads() { return (tile::lane_index() & tile::Atom::row_lanes) == 0; }

  int first_row_;
  Denominator seen_[rows];
  float kept_[rows] = {};
};

}  // namespace anywarp::attention
