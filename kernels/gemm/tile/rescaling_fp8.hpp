#pragma once

// Block-scaled fp8 in warp tiles that leave no registers for a second accumulator. Where operands must be converted to
// f16, those need a third fewer conversions. The accumulator is in units of one block's scales, and is multiplied by
// their ratio to the next block's. A tile with extreme scales, zeros among them, is computed again in a slower way.

#include "kernels/gemm/tile/block_fp8.hpp"

namespace anywarp::gemm::tiled {

template <class Preset>
class RescalingFp8Loop {
 public:
  using Layout = Preset;

 private:
  using Atom = typename Layout::Atom;
  using Sums = typename Layout::Sums;
  using Weights = typename Layout::Bytes;
  using Tokens = tile::StagedRows<Layout::bm, Layout::bk, 1, Layout::threads, Layout::stages>;
  template <bool ratios>
  using Scales = ScaleTable<Layout, greater(+Layout::bm, +Layout::bn), scale_block, BlockReader<ratios>,
                            Weights::shared_bytes + Tokens::shared_bytes>;
  static constexpr int depths = 2 * Layout::slabs;
  static_assert(Layout::warp_k == scale_block && Layout::warps_k == 1 && scale_block % Layout::warp_n == 0);
  static_assert(!std::is_same_v<std::conditional_t<(depths > 0), tile::Fp8Unit, void>, Fp8>,
                "fp8 MMAs keep too few bits for a long sum");

 public:
  static constexpr int weight_bits = 8, shared_bytes = greater(+Scales<false>::end, +Scales<true>::end);

  static AW_DEVICE void multiply(const Problem& p, const Work& work, Sums& sums) {
    if (rows_share_a_scale<Layout>(work) && RescalingFp8Loop(p, work).add_rescaling(p, work, sums))
      return sums.scale(tile::fp8_product_scale);
    sums = {};
    simt::barrier();
    RescalingFp8Loop(p, work).add_slowly(p, work, sums);
  }

 private:
  AW_DEVICE RescalingFp8Loop(const Problem& p, const Work& work)
      : weights_(warp_.bytes(work.weights<8>(p))), tokens_(work.tokens<8>(p), Weights::shared_bytes) {}

  /// Returns whether the scales allowed it.
  AW_DEVICE bool add_rescaling(const Problem& p, const Work& work, Sums& sums) {
    Scales<true> ratios(work, __builtin_ctz(scale_block));
    const auto multiply_tile = [&](int stage, auto progress) {
      tile::multiply_ahead<depths, 1>(
          sums, [&](int r, int depth) { return weights_of(stage, r, depth); },
          [&](int j, int depth) { return tokens_of(stage, j, depth); }, progress);
      const float row = ratios.at(warp_.first_row + sums.row(0), 0).row;
      AW_UNROLL
      for (int held = 0; held < Sums::held_rows; ++held) {
        sums.for_each_offset_in_row(held, [&](int col, float& sum) {
          sum *= row * ratios.at(warp_.first_token + sums.first_column(), 0, col).token;
        });
      }
      ratios.advance();
    };
    bool is_in_range = true;
    for_each_tile(p, work, ratios, [&](auto /*is_second*/, auto run_with) {
      is_in_range = !ratios.finds_out_of_range() && is_in_range;
      run_with(multiply_tile);
    });
    return is_in_range;
  }

  /// An atom at a time.
  AW_DEVICE void add_slowly(const Problem& p, const Work& work, Sums& sums) {
    Scales<false> scales(work, __builtin_ctz(scale_block));
    const auto multiply_tile = [&](int stage, auto progress) {
      progress(1);
      AW_UNROLL
      for (int i = 0; i < Sums::row_atoms; ++i) {
        AW_ROLLED
        for (int depth = 0; depth < depths; ++depth) {
          tile::Operand<tile::Fp8Unit> a[Atom::a_rows];
          AW_UNROLL
          for (int index = 0; index < Atom::a_rows; ++index)
            a[index] = weights_of(stage, i * Atom::a_rows + index, depth);
          AW_UNROLL
          for (int j = 0; j < Sums::col_atoms; ++j) {
            float partial[Atom::values] = {};
            Atom::multiply(partial, a, tokens_of(stage, j, depth));
            AW_UNROLL
            for (int v = 0; v < Atom::values; ++v) {
              const int later = Sums::row_offset(i * Atom::c_rows + Atom::c_slot(v));
              sums.atom[i][j][v] +=
                  partial[v] *
                  (scales.at(warp_.first_row + sums.row(0), 0, later).row *
                   scales.at(warp_.first_token + sums.first_column(), 0, j * Atom::cols + Atom::c_col(0, v)).token);
            }
          }
        }
      }
      scales.advance();
    };
    for_each_tile(p, work, scales, [&](auto /*is_second*/, auto run_with) { run_with(multiply_tile); });
  }

  template <class Table, class Choose>
  AW_DEVICE void for_each_tile(const Problem& p, const Work& work, Table& table, Choose choose) {
    tile::for_each_k_window<Layout::bk, Layout::stages, Layout::spread>(
        work.k, p.aligned,
        [&](int step) {
          return table.cover(step, {p, work});
        },
        choose, weights_, tokens_);
  }

  /// Eight bytes at a time: there are no registers to hold whole chunks.
  template <class Tile>
  static AW_DEVICE auto operand(const Tile& from, tile::LanePlace own, int row, int depth) {
    const int first = simt::opaque(from.offset(own, depth * Atom::k_groups / 2));
    const auto bytes = simt::load_shared<std::uint64_t>(first + row * Layout::bk);
    return tile::operand_from_fp8(static_cast<u32>(bytes), static_cast<u32>(bytes >> 32), false);
  }
  AW_DEVICE auto weights_of(int stage, int r, int depth) const {
    return operand(weights_.tile(stage), own_rows_, Sums::row_offset(r), depth);
  }
  AW_DEVICE auto tokens_of(int stage, int atom, int depth) const {
    return operand(tokens_.tile(stage), own_tokens_, atom * Atom::cols, depth);
  }

  static AW_DEVICE tile::LanePlace place_in(int row) {
    const int byte = 8 * Atom::k_group(tile::lane_index());
    return {simt::pinned(typename Tokens::Tile{0}.offset(row, byte / 16) + byte % 16)};
  }

  Layout warp_;
  Weights weights_;
  Tokens tokens_;
  tile::LanePlace own_rows_ = place_in(warp_.first_row + Atom::a_row(tile::lane_index(), 0));
  tile::LanePlace own_tokens_ = place_in(warp_.first_token + Atom::b_row(tile::lane_index()));
};

}  // namespace anywarp::gemm::tiled
