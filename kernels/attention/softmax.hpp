#pragma once

// The online softmax of a warp's rows, over accumulators in registers. The tile and the native kernels share it.

#include "backends/tile/row_runs.hpp"
#include "backends/tile/shared_tile.hpp"
#include "kernels/attention/results.hpp"

namespace anywarp::attention {

/// Lets the compiler see that a whole warp takes the same branch.
AW_DEVICE int uniform(int value) { return tile::Warp::of_lane(value, 0); }

/// `Weight` is the type to which the probabilities are rounded for the second MMA.
/// Probabilities of f16 are 2^`f16_lift` times too large, so that small ones stay clear of the subnormals.
template <class Weight, int row_atoms, int f16_lift = 13>
class Softmax {
 public:
  static constexpr int rows = row_atoms * tile::Atom::c_rows;
  static constexpr int lift = std::is_same_v<Weight, F16> ? f16_lift : 0;
  static constexpr float unlift = 1.0F / (1 << lift);
  /// A row's maximum moves only for a score whose probability would be 2^slack times its own, so the accumulator seldom
  /// has to shrink.
  static constexpr float slack = 2.75F;

  template <int col_atoms>
  using Sums = tile::Sums<tile::Atom, row_atoms, col_atoms>;

  /// `first_row` is the warp's, within its tile.
  AW_DEVICE explicit Softmax(int first_row) : first_row_(first_row) {
    AW_UNROLL
    for (SoftmaxState& own : seen_) own = {lowest_float, 0};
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
      products.for_each([&](int /*row*/, int /*col*/, float& sum) { sum *= p.scoring.scale; });
      if (p.scoring.softcap > 0)
        products.for_each([&](int /*row*/, int /*col*/, float& sum) { sum = p.scoring.capped(sum); });
    }
    AW_UNROLL
    for (int held = 0; held < rows; ++held) {
      const int row = first_row_ + products.row(held);
      const int position = unit.position(p, row);
      if (p.scoring.slopes.data != nullptr) {
        const float slope = p.scoring.slopes.at<tile::GlobalMemory>(unit.query_head(p, row));
        const auto distance = static_cast<float>(block.first + lane_key - position);
        products.for_each_offset_in_row(held, [&](int col, float& sum) {
          sum += slope * (distance + static_cast<float>(tile::Atom::carried_key(col)));
        });
      }
      if (masked) hide_outside(visible_keys(p, block, position), held, lane_key, products);
    }
  }

  /// For products with keys or queries that were scaled. `factor(held)` undoes that.
  template <int col_atoms, class Factor>
  static AW_DEVICE void unscale(Sums<col_atoms>& products, Factor factor) {
    AW_UNROLL
    for (int held = 0; held < rows; ++held)
      products.for_each_in_row(held, [&](int /*col*/, float& sum) { sum *= factor(held); });
  }

  /// Hides a row's scores outside `visible`. `lane_key` is the block's index of this lane's first key.
  template <int col_atoms>
  static AW_DEVICE void hide_outside(KeyRange visible, int held, int lane_key, Sums<col_atoms>& scores) {
    const KeyRange own{visible.begin - lane_key, visible.end - lane_key};
    if constexpr (tile::has_quad_rows<tile::Atom> && col_atoms <= 16) {
      // A lane has two keys of each eight. As the bits of a word, each takes one instruction to hide.
      const auto below = [](int key) {
        const int count = greater(lesser(2 * (key >> 3) + lesser(key & 7, 2), 32), 0);
        return static_cast<u32>((std::uint64_t{1} << count) - 1);
      };
      const u32 kept = below(own.end) & ~below(own.begin);
      scores.for_each_offset_in_row(
          held, [&](int col, float& sum) { sum = (kept >> (col / 4 + col % 2) & 1) != 0 ? sum : minus_infinity(); });
    } else {
      scores.for_each_offset_in_row(
          held, [&](int col, float& sum) { sum = own.holds(tile::Atom::carried_key(col)) ? sum : minus_infinity(); });
    }
  }

  /// Turns scores into probabilities, and brings the accumulator `output` to their maximum. That is also multiplied
  /// by `factor`, here since a second branch that changes it makes compilers keep a second copy.
  template <int col_atoms, int output_atoms>
  AW_DEVICE void absorb(Sums<col_atoms>& scores, Sums<output_atoms>& output, float rate, float factor = 1) {
    float tops[rows];
    bool unusual = factor != 1;
    AW_UNROLL
    for (int held = 0; held < rows; ++held) {
      tops[held] = lane_top(scores, held);
      unusual |= ((tops[held] - seen_[held].row_max) * rate > slack) | is_huge(seen_[held].row_max, rate);
    }
    // AMD's compiler must see two branches, or it copies the accumulator in every block. Turing spills with two.
    constexpr bool branches_once = tile::Atom::has_matrix_loads && !tile::has_async_copies;
    const int moves = simt::any_lane(unusual) ? 1 : 0;
    if (moves != 0) {
      AW_UNROLL
      for (int held = 0; held < rows; ++held) {
        const float top = over_row(tops[held]);
        move_row_max(scores, held, (top - seen_[held].row_max) * rate > slack ? top : seen_[held].row_max, rate);
        kept_[held] *= factor;
      }
      if (branches_once) scale(output);
    }
    if (!branches_once && simt::in_vgpr(moves) != 0) scale(output);
    AW_UNROLL
    for (int held = 0; held < rows; ++held) {
      const float offset = offset_for(seen_[held].row_max, rate);
      scores.for_each_in_row(held, [&](int /*col*/, float& score) {
        score = power_of_two(fused(score, rate, offset));
        seen_[held].sum += score;
      });
    }
  }

  // In place of `absorb`, where there are registers for the probabilities beside the scores, so that no maximum has
  // to be sought: `guess` for all steps of 16 keys, and then `confirm`. The first block has only the latter.

  /// Factors of each row's scores that `unscale` has not applied, if there `may_be` any. They then cost no instruction
  /// a score.
  template <bool may_be>
  struct Owed {
    float factors[2];

    /// It is finite, so that a score of 0 stays 0.
    AW_DEVICE float rate_of(int held, float rate) const {
      return may_be ? greater(lesser(rate * factors[held], -lowest_float), lowest_float) : rate;
    }
  };

  template <int first, int end, int col_atoms, bool owes = false>
  AW_DEVICE void guess(const Sums<col_atoms>& scores, u32 (&weights)[col_atoms / 2][4], float rate,
                       Owed<owes> owed = {}) {
    static_assert(rows == 2);
    const float rates[rows] = {owed.rate_of(0, rate), owed.rate_of(1, rate)};
    const float offsets[rows] = {offset_for(seen_[0].row_max, rate), offset_for(seen_[1].row_max, rate)};
    AW_UNROLL
    for (int i = 4 * first; i < 4 * end; ++i) {
      const float* pair = &scores.atom[0][i / 2][i % 2 * 2];
      const float left = power_of_two(fused(pair[0], rates[i % 2], offsets[i % 2]));
      const float right = power_of_two(fused(pair[1], rates[i % 2], offsets[i % 2]));
      added_[i % 2] = (i < 2 ? left : added_[i % 2] + left) + right;
      weights[i / 4][i % 4] = narrow_pair<Weight>(left, right);
    }
  }

  /// Moves the maxima and starts again if the probabilities have turned out too large.
  template <bool is_first, int col_atoms, int output_atoms, bool owes = false>
  AW_DEVICE void confirm(Sums<col_atoms>& scores, u32 (&weights)[col_atoms / 2][4], Sums<output_atoms>& output,
                         float rate, Owed<owes> owed = {}) {
    // Under this, a lane's sum holds no probability past f16's range. Probabilities up to the maximum's stay under it.
    constexpr float limit = 3.9F * 2 * col_atoms * (1 << lift);
    static_assert(limit < 65504);
    const auto is_unusual = [&](int held, float added) { return (added > limit) | is_huge(seen_[held].row_max, rate); };
    if (is_first || simt::any_lane(is_unusual(0, added_[0]) | is_unusual(1, added_[1]))) {
      if (owes) unscale(scores, [&](int held) { return owed.factors[held]; });
      AW_UNROLL
      for (int held = 0; held < rows; ++held) {
        const float top = running_max(seen_[held].row_max, over_row(lane_top(scores, held)));
        move_row_max(scores, held, is_first || is_unusual(held, over_row(added_[held])) ? top : seen_[held].row_max,
                     rate);
      }
      if (!is_first) scale(output);
      guess<0, col_atoms / 2>(scores, weights, rate);
    }
    AW_UNROLL
    for (int held = 0; held < rows; ++held) seen_[held].sum += added_[held];
  }

  /// For a row whose result is not wanted. With no maximum, as after scores of NaN, it would make each block start
  /// again.
  AW_DEVICE void abandon(int held) { seen_[held].row_max = 0; }

  /// For rows that met a page which the cache lacks. Every merge carries the NaN on, into their outputs and lse.
  AW_DEVICE void poison() {
    AW_UNROLL
    for (SoftmaxState& own : seen_) own.sum = not_a_number();
  }

  /// Once, after the last block: until then each lane has summed only its own columns.
  AW_DEVICE void total_lanes(float rate) {
    AW_UNROLL
    for (int held = 0; held < rows; ++held) {
      kept_[held] = power_of_two(-excess_for(seen_[held].row_max, rate));
      seen_[held].sum = tile::reduce_lanes<tile::Atom::row_lanes>(seen_[held].sum, tile::Sum{}) * unlift * kept_[held];
    }
  }

  /// Joins the softmaxes of `parts` warps that shared out the keys, through shared memory from `base`, and brings each
  /// one's accumulator to the common maximum. By the whole block; a warp of a later `part` only waits.
  template <int parts, int tile_rows, int col_atoms>
  AW_DEVICE void join(int part, int base, float rate, Sums<col_atoms>& output) {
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
      // A column of 1 in this warp's part alone comes out as that part's weight.
      Partial<1> total;
      total.merge<parts>(parts, rate, [&](int from) {
        return Partial<1>{simt::load_shared<SoftmaxState>(offset(from, held)), {from == part ? 1.0F : 0.0F}};
      });
      kept_[held] *= total.values[0];
      seen_[held] = total.state;
    }
    settle(output);
  }

  AW_DEVICE SoftmaxState seen(int held) const { return seen_[held]; }

  /// Takes in a row's softmax over other keys, and returns what its accumulator must be multiplied by.
  AW_DEVICE float admit(int held, SoftmaxState other, float rate) {
    Partial<2> both{seen_[held], {1, 0}};
    both.merge<1>(1, rate, [&](int /*only*/) { return Partial<2>{other, {0, 1}}; });
    kept_[held] *= both.values[0];
    seen_[held] = both.state;
    return both.values[1];
  }

  /// One more factor for a row's accumulator, after `total_lanes`.
  AW_DEVICE void weigh(int held, float factor) { kept_[held] *= factor; }

  /// Applies what `total_lanes`, `admit` and `weigh` leave for the store to do.
  template <int col_atoms>
  AW_DEVICE void settle(Sums<col_atoms>& output) {
    scale(output);
    AW_UNROLL
    for (int held = 0; held < rows; ++held) kept_[held] = 1;
  }

  /// What a row's accumulator is multiplied by, once it has seen all its keys and there is no sink.
  AW_DEVICE float normaliser(int held) const { return reciprocal(seen_[held].sum) * unlift * kept_[held]; }

  /// Closes a row. `factor` is what its accumulator still has to be multiplied by.
  AW_DEVICE RowTarget target_of(const Arguments& a, const Unit& unit, int held, float factor,
                                int first_column = 0) const {
    const int row = first_row_ + Sums<1>::row(held);
    RowTarget target = row < unit.rows ? close_row<tile::GlobalMemory>(a, unit, row, seen_[held], leads())
                                       : RowTarget{a.problem.out.data};
    target.factor *= factor * kept_[held];
    target.address += (target.partial ? 4 : 2) * first_column;
    return target;
  }

  /// Multiplies `output`, which starts at `first_column`, by the gate's sigmoid. Loads `in_pairs` are for wgmma's
  /// accumulator and an aligned gate.
  template <class T, bool in_pairs, int col_atoms>
  AW_DEVICE void apply_gate(const Problem& p, const Unit& unit, int first_column, Sums<col_atoms>& output) const {
    if (!is_gated(p, unit)) return;
    AW_UNROLL
    for (int held = 0; held < rows; ++held) {
      const char* gate = gate_of(p, unit, first_row_ + output.row(held)) + 2 * first_column;
      if constexpr (in_pairs) {
        AW_UNROLL
        for (int j = 0; j < col_atoms; ++j) {
          const Chunk pair{{simt::load_global<u32>(gate + 2 * (8 * j + output.first_column()))}};
          output.atom[0][j][2 * held] *= sigmoid(element<T>(pair, 0));
          output.atom[0][j][2 * held + 1] *= sigmoid(element<T>(pair, 1));
        }
      } else {
        const int last = p.value_size - first_column - 1;
        // A row at a time: compilers would otherwise load all the gates first, and spill.
        simt::keep_in_place(unit.head + held, [&] {
          output.for_each_in_row(held, [&](int col, float& sum) {
            sum *= sigmoid(to_float(T{simt::load_global<u16>(gate + 2 * lesser(col, last))}));
          });
        });
      }
    }
  }

  /// Stores the rows from `first_column` on, as halves of type T or as a part.
  template <class T, int col_atoms>
  AW_DEVICE void store(const Arguments& a, const Unit& unit, int first_column, Sums<col_atoms>& output,
                       float factor) const {
    using Memory = tile::GlobalMemory;
    const int columns = a.problem.value_size - first_column;
    apply_gate<T, /*in_pairs=*/false>(a.problem, unit, first_column, output);
    AW_UNROLL
    for (int held = 0; held < rows; ++held) {
      const bool written = first_row_ + output.row(held) < unit.rows;
      const RowTarget target = target_of(a, unit, held, factor, first_column);
      if (unit.parts == 1 && !a.problem.out.format.packed) {
        if (!written) continue;
        output.for_each_in_row(held, [&](int col, float sum) {
          if (col < columns)
            Memory::store(target.address + 2 * col, narrow<T>(target.padding ? 0 : sum * target.factor));
        });
      } else if constexpr (!tile::has_quad_rows<tile::Atom>) {
        tile::for_each_four_in_row(output, held, target.factor, [&](int col, const Chunk& four) {
          if (!written || col >= columns) return;
          if (unit.parts > 1) return Memory::store(target.address + 4 * col, four);
          const auto pair = [&](int i) -> std::uint64_t {
            return target.padding ? 0 : narrow_pair<T>(element<float>(four, i), element<float>(four, i + 1));
          };
          Memory::store(target.address + 2 * col, pair(0) | pair(2) << 32);
        });
      } else if (unit.parts == 1) {
        tile::for_each_chunk_in_row<T>(output, held, target.factor, [&](int col, const Chunk& halves) {
          if (written && col < columns) Memory::store(target.address + 2 * col, target.padding ? Chunk{} : halves);
        });
      } else if (written) {
        output.for_each_pair_in_row(held, [&](int col, float left, float right) {
          if (col < columns)
            Memory::store(target.address + 4 * col, FloatPair{left * target.factor, right * target.factor});
        });
      }
    }
  }

 private:
  static AW_DEVICE bool leads() { return (tile::lane_index() & tile::Atom::row_lanes) == 0; }

  // A probability's exponent is score · rate + offset, in one step. The offset's rounding is the same for a whole row,
  // and is taken out at the end. For a huge maximum it would be too large, so that is first subtracted from the scores.
  static AW_DEVICE bool is_huge(float row_max, float rate) { return magnitude(row_max * rate) > 0x1p20F; }
  static AW_DEVICE float offset_for(float row_max, float rate) {
    return is_huge(row_max, rate) ? lift : fused(-row_max, rate, lift);
  }
  static AW_DEVICE float excess_for(float row_max, float rate) {
    return is_huge(row_max, rate) ? 0 : fused(row_max, rate, offset_for(row_max, rate)) - lift;
  }

  template <int col_atoms>
  static AW_DEVICE float lane_top(Sums<col_atoms>& scores, int held) {
    // Several chains, since each step waits for the last.
    float top[4] = {lowest_float, lowest_float, lowest_float, lowest_float};
    int next = 0;
    scores.for_each_in_row(held, [&](int /*col*/, float score) {
      top[next % 4] = next < 4 ? score : running_max(top[next % 4], score);
      ++next;
    });
    return running_max(running_max(top[0], top[1]), running_max(top[2], top[3]));
  }

  static AW_DEVICE float over_row(float own) {
    return tile::reduce_lanes<tile::Atom::row_lanes>(own, [](float a, float b) { return running_max(a, b); });
  }

  /// What happens to a row depends on that row alone, though a whole warp comes here.
  template <int col_atoms>
  AW_DEVICE void move_row_max(Sums<col_atoms>& scores, int held, float row_max, float rate) {
    const float old = seen_[held].row_max;
    kept_[held] = power_of_two((old - row_max) * rate + (excess_for(row_max, rate) - excess_for(old, rate)));
    seen_[held] = {row_max, seen_[held].sum * kept_[held]};
    if (is_huge(row_max, rate)) scores.for_each_in_row(held, [&](int /*col*/, float& score) { score -= row_max; });
  }

  template <int col_atoms>
  AW_DEVICE void scale(Sums<col_atoms>& output) const {
    AW_UNROLL
    for (int held = 0; held < rows; ++held) {
      output.for_each_in_row(held, [&](int /*col*/, float& sum) { sum *= kept_[held]; });
    }
  }

  int first_row_;
  SoftmaxState seen_[rows];
  float kept_[rows] = {};
  float added_[rows] = {};  // By this lane, from the block in hand.
};

}  // namespace anywarp::attention
