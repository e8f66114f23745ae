#pragma once

// The grouped GEMM for matrices with a few rows each, which only streams their weights. Both operands go from global
// memory straight to the MMAs, so a block has no pipeline to fill and its warps seldom meet; the L1 shares the tokens
// among them. A warp takes a few tiles of a short K, or several warps share out the steps of a long one.

#include "backends/divisor.hpp"
#include "backends/tile/nibble_order.hpp"
#include "kernels/gemm/tile/epilogue.hpp"
#include "kernels/gemm/tile/row_tiles.hpp"
#include "kernels/gemm/tile/skinny_step.hpp"

namespace anywarp::gemm::tiled {

/// The rows are ragged, and the workspace lists their tiles' Segments; or else they are masked or contiguous. An *item*
/// is a block's work: a tile of tokens by some tiles of weights, or for contiguous rows all the tiles that start in a
/// window of them.
template <class Step, bool is_ragged>
class Skinny {
  /// A warp takes about `usual_steps`. With fewer its set-up counts, and with more the last wave does.
  static constexpr int warps = 4, usual_steps = 4;

 public:
  static constexpr int threads = warps * tile::lanes, blocks_per_multiprocessor = 4;
  static constexpr int shared_bytes = 4 * SkinnySums::registers * threads;

  struct Arguments {
    Problem problem;
    RowOrder order;
    const int* x_rows;
    const Chunk* tiles;
    bool reorders;         // Whether the results are the next such launch's tokens, and so are in its order.
    Divisor column_items;  // For each tile of tokens.
    int steps;
    int sharers_shift;  // Of the warps that share a tile.
    int own_tiles;      // Of a warp.
    int items, blocks, window;
    int early_items;  // Those that may start before the last launch ends.
    bool has_affine;
  };

  /// `is_early` if the indices were final before the last such launch.
  static void launch(const LaunchContext& context, const Operands& op, bool is_early = false) {
    const auto size = [](i64 value) { return static_cast<int>(value); };
    const int steps = size(ceil_div<i64>(op.k(), Step::depth));
    int shift = 0;
    while (2 << shift <= warps && (3 * usual_steps << shift) <= 2 * steps) ++shift;
    const bool is_masked = op.row_map == RowMap::masked;
    const int window = op.row_map == RowMap::contiguous ? size(lesser<i64>(op.group_rows(), skinny_tokens)) : 1;
    const i64 tiles = is_ragged   ? most_ragged_tiles(op, skinny_tokens)
                      : is_masked ? op.batches() * ceil_div<i64>(op.m(), skinny_tokens)
                                  : ceil_div<i64>(op.m(), window);
    const auto columns_with = [&](int own) { return ceil_div<i64>(op.n(), skinny_rows * own * (warps >> shift)); };
    const int resident = blocks_per_multiprocessor * context.device.multiprocessors;
    int own_tiles = greater(usual_steps / steps, 1);
    // A listed tile is quick to set up, so of few waves the last counts more.
    if (is_ragged && tiles * columns_with(own_tiles) < 4 * resident) own_tiles = ceil_div(own_tiles, 2);
    const i64 column_items = columns_with(own_tiles), items = tiles * column_items;
    // As a rule most masked tiles are dead, so there a few waves of blocks take the live ones in turn.
    const i64 blocks = is_masked ? lesser<i64>(items, 3 * resident) : items;
    const Problem p = Problem::of(op);
    simt::launch<Skinny>(
        context.stream, blocks,
        tile::StartsEarly<Arguments>{
            {p, RowOrder::of(op), static_cast<const int*>(op.x_rows.data()),
             static_cast<const Chunk*>(context.workspace.data), Step::has_nibble_order && op.x_rows.present(),
             size(column_items), steps, shift, own_tiles, size(items), size(blocks), window, is_early ? resident : 0,
             p.epilogue.row_scale.present() || op.channel_scale.present() || op.bias.present()}});
  }

  static AW_DEVICE void run(const Arguments& a) {
    const Problem& p = a.problem;
    if (a.early_items == 0) {
      if (simt::thread_index() == 0) tile::prefetch_line(is_ragged ? a.tiles : p.scheduler.indices.data);
      tile::wait_for_earlier_kernels();
    }
    // Only now, so that an early one may read the indices.
    tile::let_next_kernel_start();
    const bool is_contiguous = !is_ragged && p.scheduler.row_map == RowMap::contiguous;
    AW_ROLLED
    for (int item = simt::block_index(), turn = 0; item < a.items;) {
      const Segment segment =
          tile_of(a, is_contiguous ? item / a.column_items * a.window + turn : item / a.column_items);
      if (segment.first < segment.end) {
        Skinny(a, segment).multiply(item);
      } else if (!is_contiguous) {
        break;
      }
      if (is_ragged) break;  // It has a block for each item.
      if (is_contiguous && ++turn < a.window) continue;
      turn = 0;
      item += a.blocks;
    }
    tile::wait_for_earlier_kernels();
    if (!is_ragged)
      p.mark_bad_rows<tile::GlobalMemory>(i64{simt::block_index()} * threads + simt::thread_index(),
                                          i64{a.blocks} * threads);
  }

 private:
  AW_DEVICE Skinny(const Arguments& a, const Segment& segment) : a_(a), p_(a.problem), segment_(segment) {}

  /// It has no rows if there is no such tile.
  static AW_DEVICE Segment tile_of(const Arguments& a, int index) {
    if (is_ragged) return bit_cast<Segment>(simt::load_global<Chunk>(a.tiles + index));
    const Scheduler& rows = a.problem.scheduler;
    Segment segment{};
    const auto keep = [&](const Segment& own) { segment = own; };
    if (rows.row_map == RowMap::masked) {
      with_masked_tile<skinny_tokens>(rows, index, keep);
    } else {
      with_contiguous_tile<skinny_tokens>(rows, index, keep);
    }
    return segment;
  }

  AW_DEVICE int part() const { return tile::warp_index() & ((1 << a_.sharers_shift) - 1); }
  /// Places past N give some row within it.
  AW_DEVICE u32 row_at(int place) const {
    const int row = lesser(a_.order(place), p_.n - 1);
    return Step::has_nibble_order && a_.reorders ? tile::nibble_at(row) : row;
  }

  /// A tile's first lines and its scales, by a lane for each row.
  AW_DEVICE void prefetch(const SkinnyLane& own, int first) const {
    const Weights& w = p_.w;
    const u32 row = row_at(first + tile::lane_index());
    tile::prefetch_line(tile::advanced(own.codes, row, w.data.row_pitch) + 128 * part());
    if (Step::weight_bits == 16) return;
    if (w.scale.data != nullptr)
      tile::prefetch_line(tile::advanced(own.scales, row >> w.scale_row_shift, w.scale.row_pitch));
    if (w.zero.data != nullptr) tile::prefetch_line(tile::advanced(own.zeros, row, w.zero.row_pitch));
  }

  AW_DEVICE void multiply(int item) const {
    const int lane = tile::lane_index();
    // Dead tokens repeat the last, which costs the L1 least.
    int token = lesser(segment_.first + tile::Atom::b_row(lane), segment_.end - 1);
    if (is_ragged && a_.x_rows != nullptr) token = simt::load_global<int>(a_.x_rows + token);
    const auto own_matrix = [&](const MatrixStack& all) { return all.at(segment_.matrix, 0); };
    SkinnyLane own{segment_, nullptr, own_matrix(p_.w.data), own_matrix(p_.w.scale), own_matrix(p_.w.zero)};
    const int warp = item % a_.column_items * warps + tile::warp_index();
    int first = (warp >> a_.sharers_shift) * a_.own_tiles * skinny_rows;
    const int end = first + a_.own_tiles * skinny_rows, sharers = 1 << a_.sharers_shift;
    // Once the card is busy, prefetches only slow the loads.
    if (item < a_.early_items) prefetch(own, first);
    tile::wait_for_earlier_kernels();
    own.token = p_.x.at(segment_.batch, token);
    const typename Step::Constants constants;
    AW_ROLLED
    for (; first < end; first += skinny_rows) {
      AW_UNROLL
      for (int row = 0; row < lane_rows; ++row) own.rows[row] = row_at(first + lane / 4 * lane_rows + row);
      SkinnySums sums;
      // Sharers take the steps in turn, so that together they read neighbouring lines.
      AW_ROLLED
      for (int step = first < p_.n ? part() : a_.steps; step < a_.steps; step += sharers)
        Step(p_, own, step).add_to(sums, p_, constants);
      sums.scale(Step::factor(p_));
      if (merge(sums) && first < p_.n) store(sums, first);
    }
  }

  /// Returns whether this warp has the totals.
  AW_DEVICE bool merge(SkinnySums& sums) const {
    if (a_.sharers_shift == 0) return true;
    const auto offset = [](int later, int atom) {
      return 16 * (atom * threads + later * tile::lanes + simt::thread_index());
    };
    simt::barrier();  // An earlier tile's may still be read.
    AW_UNROLL
    for (int atom = 0; atom < SkinnySums::row_atoms; ++atom) {
      const auto bits = [&](int v) { return bit_cast<u32>(sums.atom[atom][0][v]); };
      simt::store_shared(offset(0, atom), Chunk{{bits(0), bits(1), bits(2), bits(3)}});
    }
    simt::barrier();
    if (part() > 0) return false;
    AW_ROLLED
    for (int later = 1; later < 1 << a_.sharers_shift; ++later) {
      AW_UNROLL
      for (int atom = 0; atom < SkinnySums::row_atoms; ++atom) {
        const auto more = simt::load_shared<Chunk>(offset(later, atom));
        AW_UNROLL
        for (int v = 0; v < 4; ++v) sums.atom[atom][0][v] += element<float>(more, v);
      }
    }
    return true;
  }

  /// A lane has four rows of two tokens, and trades with its neighbour for a run of one token.
  AW_DEVICE void store(SkinnySums& sums, int first) const {
    // The unseen zero keeps what follows from it out of the registers until now.
    const int zero = simt::opaque(first) >> 31, lane = tile::lane_index() + zero;
    if (a_.has_affine) {
      const Affine own = p_.epilogue.affine<tile::GlobalMemory>(segment_.matrix + zero, row_at(first + lane));
      AW_UNROLL
      for (int row = 0; row < lane_rows; ++row) {
        const auto of_row = [&](float value) {
          return bit_cast<float>(simt::shuffle(bit_cast<u32>(value), (lane & ~3) + row));
        };
        const Affine affine{of_row(own.scale), of_row(own.bias)};
        sums.for_each_in_row(row, [&](int /*token*/, float& sum) { sum = affine(sum); });
      }
    }
    const bool is_second = (lane & 4) != 0;
    Run values;
    AW_UNROLL
    for (int row = 0; row < lane_rows; ++row) {
      const float* pair = sums.atom[row / 2][0] + row % 2 * 2;
      const auto traded = bit_cast<float>(tile::exchange_xor<4>(bit_cast<u32>(is_second ? pair[0] : pair[1])));
      values[row] = is_second ? traded : pair[0];
      values[lane_rows + row] = is_second ? pair[1] : traded;
    }
    const int token = segment_.first + tile::Atom::c_col(lane, 0) + (is_second ? 1 : 0);
    const int place = first + lane / 8 * run_length;
    if (token < segment_.end && place < p_.n) finish_run(p_.epilogue, segment_.batch, token, place, p_.n, values);
  }

  const Arguments& a_;
  const Problem& p_;
  Segment segment_;
};

}  // namespace anywarp::gemm::tiled
