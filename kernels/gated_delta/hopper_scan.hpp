#pragma once

// The scan on wgmma: see chunks.hpp and state_rows.hpp. A warpgroup keeps 64 rows of a state in its accumulators.

#include "kernels/gated_delta/hopper_stage.hpp"
#include "kernels/gated_delta/state_rows.hpp"

namespace anywarp::gated_delta {

class WarpgroupScan : Stage {
  using T = BF16;
  using Columns = WarpRows<chunk_tokens>;
  using State = WarpRows<depth>;
  // A warp transposes its outputs eight rows at a time, half the banks apart.
  static constexpr int output_pitch = piece_bytes + 64;

 public:
  static constexpr int room_bytes = 2 * output_pitch;

  /// `acquire()` waits until the next stage is prepared and returns where it is, and `release()` frees it. The warp's
  /// outputs pass through its `room`.
  template <class Acquire, class Release>
  static AW_DEVICE void run(const Problem& p, const Work& own, Acquire acquire, Release release, int warp, int room) {
    const int lane = tile::lane_index();
    const int row = own.row + 16 * warp;
    const auto as_it_is = [](int /*slot*/, float sum) { return sum; };
    State state;
    load_state(p, state, row,
               [&](int index) { return own.source >= 0 ? p.state.row(own.source, own.head, index) : nullptr; });
    WarpRows<2 * chunk_tokens> recalled;
    Columns updates;
    Columns within;
    int chunk = 0;
    AW_ROLLED
    do {
      u32 halves[depth / 16][4];
      pack<T>(halves, state, as_it_is);
      const int base = acquire();
      sm90::begin_products();
      multiply_vectors(recalled, halves, base);

      // While those run, and so off the path from one state to the next.
      store_outputs(p, own, chunk - 1, row, room);
      const auto factor_at = [&](int j, int v) {
        return base + factors_at + 16 * (8 * j + tile::Atom::c_col(lane, v));
      };
      const auto column = [&](int j, int v) { return simt::load_shared<ColumnFactors>(factor_at(j, v)); };
      const int box = base + values_at + warp / 4 * box_bytes;
      const Chunk values[] = {ptx::ldmatrix_x4<true>(box + sm90::box_offset(lane, warp % 4 * 2)),
                              ptx::ldmatrix_x4<true>(box + sm90::box_offset(lane, warp % 4 * 2 + 1))};
      FloatPair weights[Columns::col_atoms][2];  // Of the value and of what is recalled.
      AW_UNROLL
      for (int i = 0; i < 2 * Columns::col_atoms; ++i)
        weights[i / 2][i % 2] = simt::load_shared<FloatPair>(factor_at(i / 2, i % 2));
      const float decay = power_of_two(
          simt::load_shared<UpdateFactors>(base + factors_at + piece_bytes + 16 * (chunk_tokens - 1)).log_decay);
      for_each_sum(state, [&](int /*slot*/, int /*j*/, int /*v*/, float& sum) { sum *= decay; });
      sm90::pin(flat(state));
      sm90::wait_products<0>();
      sm90::pin(flat(recalled));
      Columns residuals;
      for_each_sum(residuals, [&](int slot, int j, int v, float& sum) {
        sum = weights[j][v % 2].first * element<T>(values[slot], 2 * j + v % 2) -
              weights[j][v % 2].second * recalled.atom[0][j][v];
      });
      const Lift<F16> lift = lift_of(residuals);
      u32 operand[2][4];
      pack<F16>(operand, residuals, [&](int slot, float sum) { return sum * lift.up(slot); });
      sm90::begin_products();
      multiply_matrix(updates, operand, base + records_at);

      float to_end[Columns::col_atoms][2];
      AW_UNROLL
      for (int i = 0; i < 2 * Columns::col_atoms; ++i)
        to_end[i / 2][i % 2] = simt::load_shared<float>(factor_at(i / 2, i % 2) + piece_bytes);
      sm90::wait_products<0>();
      sm90::pin(flat(updates));
      Columns weighted;
      for_each_sum(weighted, [&](int slot, int j, int v, float& sum) {
        sum = updates.atom[0][j][v] * lift.down(slot) * to_end[j][v % 2];
      });
      u32 high[2][4];
      u32 low[2][4];
      pack<F16>(operand, updates, as_it_is);
      pack<T>(high, weighted, [](int /*slot*/, float sum) { return high_part(sum); });
      pack<T>(low, weighted, [](int /*slot*/, float sum) { return sum - high_part(sum); });
      sm90::begin_products();
      multiply_matrix(within, operand, base + records_at + matrix_pieces / 2 * piece_bytes);
      AW_UNROLL
      for (int step = 0; step < 2; ++step) {
        const auto keys = sm90::SharedOperand::transposed_at(base + 16 * step * sm90::box_row_bytes, half_bytes);
        sm90::multiply_transposed<T>(flat(state), high[step], keys);
        sm90::multiply_transposed<T>(flat(state), low[step], keys);
      }
      sm90::commit_products();

      sm90::wait_products<1>();
      sm90::pin(flat(within));
      Columns results;
      for_each_sum(results, [&](int slot, int j, int v, float& sum) {
        sum = column(j, v).out * (column(j, v).queried * recalled.atom[0][Columns::col_atoms + j][v] +
                                  lift.down(slot) * within.atom[0][j][v]);
      });
      transpose_outputs(results, room);
      sm90::wait_products<0>();
      sm90::pin(flat(state));
      release();
    } while (++chunk < own.chunks());
    store_outputs(p, own, chunk - 1, row, room);
    store_state(p, state, row, 0,
                [&](int index) { return own.target >= 0 ? p.state.row(own.target, own.head, index) : nullptr; });
  }

 private:
  template <class Sums>
  static AW_DEVICE auto& flat(Sums& sums) {
    return reinterpret_cast<float(&)[Sums::registers]>(sums.atom);
  }

  /// As wgmma's A operands, with each sum passed through `function(slot, sum)`.
  template <class Half, class Sums, class Function>
  static AW_DEVICE void pack(u32 (&operands)[Sums::registers / 8][4], Sums& sums, Function function) {
    AW_UNROLL
    for (int i = 0; i < Sums::registers / 2; ++i)
      operands[i / 4][i % 4] =
          narrow_pair<Half>(function(i % 2, flat(sums)[2 * i]), function(i % 2, flat(sums)[2 * i + 1]));
    AW_UNROLL
    for (auto& operand : operands) sm90::pin(operand);
  }

  /// `Lift::of` with a shorter chain: both rows' exponents travel in one word, and its shuffles overlap.
  static AW_DEVICE Lift<F16> lift_of(const Columns& accumulator) {
    const auto largest = [&](int slot) {
      const auto of = [&](int j) {
        return fmaxf(fabsf(accumulator.atom[0][j][2 * slot]), fabsf(accumulator.atom[0][j][2 * slot + 1]));
      };
      return bit_cast<u32>(fmaxf(fmaxf(of(0), of(1)), fmaxf(of(2), of(3))));
    };
    const u32 own = ptx::prmt(largest(0), largest(1), 0x7632);
    u32 all = sm90::greatest_of_pairs(own, Lift<F16>::least * 0x00800080U);
    AW_UNROLL
    for (int other = 1; other < 4; ++other) all = sm90::greatest_of_pairs(all, simt::shuffle_xor(own, other));
    return {{static_cast<int>(all >> 7 & 255), static_cast<int>(all >> 23)}};
  }

  /// Starts sums = state · (the keys, and then the queries)ᵀ.
  static AW_DEVICE void multiply_vectors(WarpRows<2 * chunk_tokens>& sums, const u32 (&state)[depth / 16][4],
                                         int base) {
    const auto first = sm90::SharedOperand::at(base);
    AW_UNROLL
    for (int step = 0; step < depth / 16; ++step)
      sm90::multiply<T>(flat(sums), state[step], first.advanced(step / 4 * half_bytes + step % 4 * 32), step > 0);
    sm90::commit_products();
  }

  /// Starts sums = operand · (A⁻¹ or P)ᵀ, whose pieces start at `matrix`.
  static AW_DEVICE void multiply_matrix(Columns& sums, const u32 (&operand)[2][4], int matrix) {
    // The descriptor's distance between the two pieces of a step grows from 128 bytes to a piece's.
    const sm90::SharedOperand first{sm90::SharedOperand::unswizzled_at(matrix, 128).descriptor +
                                    (((piece_bytes - 128) >> 4) << 16)};
    AW_UNROLL
    for (int step = 0; step < 2; ++step)
      sm90::multiply<F16>(flat(sums), operand[step], first.advanced(2 * step * piece_bytes), step > 0);
    sm90::commit_products();
  }

  static AW_DEVICE void transpose_outputs(const Columns& results, int room) {
    const int lane = tile::lane_index();
    __syncwarp();
    AW_UNROLL
    for (int slot = 0; slot < 2; ++slot) {
      Chunk pairs;
      AW_UNROLL
      for (int j = 0; j < 4; ++j)
        pairs.word[j] = narrow_pair<T>(results.atom[0][j][2 * slot], results.atom[0][j][2 * slot + 1]);
      sm90::store_matrices<true>(room + slot * output_pitch + 16 * lane, pairs);
    }
    __syncwarp();
  }

  /// From the room. Chunk -1 has none.
  static AW_DEVICE void store_outputs(const Problem& p, const Work& own, int chunk, int row, int room) {
    const int lane = tile::lane_index(), live = chunk < 0 ? 0 : own.live(chunk);
    char* target = p.out.at(own.token(greater(chunk, 0)) + lane / 2, own.head) + 2 * row + 16 * (lane % 2);
    AW_UNROLL
    for (int first = 0; first < chunk_tokens; first += 16) {
      const auto piece = simt::load_shared<Chunk>(room + lane % 2 * output_pitch + 16 * (first + lane / 2));
      if (first + lane / 2 < live) simt::store_global(target + first * p.out.group_pitch, piece);
    }
  }
};

}  // namespace anywarp::gated_delta
