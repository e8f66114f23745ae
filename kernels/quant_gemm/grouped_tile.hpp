#pragma once

// 4-bit and group-scaled weights. Less their zero they are exact as halves, so each 32 of K is multiplied into fresh
// sums, and those are scaled in f32. The scales of a span of K wait in shared memory, out of the main loop's way.

#include "backends/block_order.hpp"
#include "backends/tile/k_loop.hpp"
#include "backends/tile/products.hpp"
#include "kernels/gemm_layout.hpp"
#include "kernels/quant_gemm/selection_tile.hpp"
#include "presets.hpp"

namespace anywarp::quant_gemm {

template <class T, int bits, int preset>
class GroupedKernel {
 public:
  static constexpr GemmTile config = presets::quant_gemm_grouped[preset];

 private:
  using Layout = GemmLayout<GroupedKernel>;
  using Atom = tile::Atom;
  using Sums = typename Layout::Sums;
  using Half = tile::Unit<T>;
  static constexpr int bn = Layout::bn, bk = Layout::bk, slice = 32, depth = 8 * Atom::k_groups;
  static_assert(!Layout::streams && Layout::warp_k % slice == 0);

  using Bytes = tile::StagedRows<bn, bk * bits / 8, 1, Layout::threads, Layout::stages>;
  struct Weights : Bytes {
    AW_DEVICE explicit Weights(const GlobalRows& rows) : Bytes(rows, 0) {}
    AW_DEVICE void fetch_ragged(int step, int k) { Bytes::fetch_ragged(step, k / (8 / bits)); }
  };
  using Tokens = tile::StagedHalves<T, Layout::bm, bk, Layout::threads, Layout::stages>;

  // A row of the table is padded, so that filling it meets no bank twice.
  static constexpr int table_groups = greater(1024 / bn, bk / slice),
                       table_base = Bytes::shared_bytes + Tokens::shared_bytes;
  static constexpr int table_pitch = 8 * (bn + greater(16 / table_groups, 1));

 public:
  static constexpr int threads = Layout::threads, blocks_per_multiprocessor = config.blocks_per_multiprocessor;
  static constexpr int shared_bytes = greater(table_base + table_groups * table_pitch, Layout::merge_bytes);

  static AW_DEVICE void run(const GroupedProblem& p) {
    const TileIndex block = banded_tile(simt::block_index(), ceil_div(p.m(), +Layout::bm), ceil_div(p.n(), +bn));
    const Layout warp;
    const GlobalRows w = p.w.from(block.n * bn);
    const GlobalRows x = p.x.from(block.m * Layout::bm);
    Sums sums;
    AW_ROLLED
    for (int first = 0; first < p.k;) {
      const auto span = static_cast<int>(lesser<i64>(i64{table_groups} << p.group_shift, p.k - first));
      simt::barrier();
      fill_table(p, block.n * bn, first);
      Weights weights({w.data + first / (8 / bits), w.pitch, w.live});
      Tokens tokens({x.data + 2 * i64{first}, x.pitch, x.live}, Bytes::shared_bytes);
      int k = warp.first_k;
      const auto multiply = [&](int stage) {
        AW_ROLLED
        for (int at = 0; at < Layout::warp_k; at += slice) {
          add_slice(sums, warp, weights.tile(stage), tokens, stage, warp.first_k + at,
                    table_base + ((k + at) >> p.group_shift) * table_pitch);
        }
        k += bk;
      };
      tile::for_each_k_tile<bk, Layout::stages>(span, p.aligned, multiply, weights, tokens);
      first += span;
    }
    const bool stores = warp.merge(sums);
    if constexpr (Layout::bm <= most_selecting_tokens) {
      if (p.keeps_peaks() && warp.k_part == 0) {
        return store_peaks(p, sums, block.m * Layout::bm + warp.first_token, block.n * bn + warp.first_row, [&](int n) {
          return Affine{1, p.bias.at<tile::GlobalMemory>(n)};
        });
      }
    }
    if (!stores) return;
    sums.for_each([&](int row, int col, float sum) {
      const int m = block.m * Layout::bm + warp.first_token + col;
      const int n = block.n * bn + warp.first_row + row;
      if (m < p.m() && n < p.n()) p.out.store<T, tile::GlobalMemory>(m, n, sum + p.bias.at<tile::GlobalMemory>(n));
    });
  }

 private:
  /// Groups past K repeat the last. They meet only zeros.
  static AW_DEVICE void fill_table(const GroupedProblem& p, int first_n, int first_k) {
    AW_UNROLL
    for (int pass = 0; pass < ceil_div(bn * table_groups, +threads); ++pass) {
      const int row = (pass * threads + simt::thread_index()) / table_groups;
      const int group = (pass * threads + simt::thread_index()) % table_groups;
      if (row >= bn) continue;
      simt::store_shared(
          table_base + group * table_pitch + 8 * row,
          p.group<tile::GlobalMemory>(lesser(first_n + row, p.n() - 1),
                                      lesser((first_k >> p.group_shift) + group, (p.k - 1) >> p.group_shift)));
    }
  }

  /// Word `index` of a row.
  static AW_DEVICE u32 word_of(const typename Bytes::Tile& weights, int row, int index) {
    // Where more than eight rows share a load, only whole chunks avoid bank conflicts.
    if (Atom::has_matrix_loads && bits == 4)
      return simt::load_shared<u32>(weights.offset(row, index / 4) + index % 4 * 4);
    const Chunk chunk = weights.load(row, index / 4);
    const u32 even = (index & 2) != 0 ? +chunk.word[2] : +chunk.word[0];
    const u32 odd = (index & 2) != 0 ? +chunk.word[3] : +chunk.word[1];
    return (index & 1) != 0 ? odd : even;
  }

  /// The eight weights from `k` on. Nibbles come with the even ones first.
  static AW_DEVICE tile::Operand<Half> weights_at(const typename Bytes::Tile& weights, int row, int k, int zero) {
    if constexpr (bits == 8) {
      return tile::operand_from_int8<Half>(word_of(weights, row, k / 4), word_of(weights, row, k / 4 + 1));
    } else {
      const u32 word = word_of(weights, row, k / 8);
      const u32 offsets = (128 - zero) * 0x01010101U;
      const auto less_zero = [&](u32 nibbles) { return ((nibbles & 0x0f0f0f0fU) + offsets) ^ 0x80808080U; };
      return tile::operand_from_int8<Half>(less_zero(word), less_zero(word >> 4));
    }
  }

  static AW_DEVICE tile::Operand<Half> in_weights_order(const Chunk& halves) {
    if constexpr (bits == 8) return tile::operand_from_halves<Half>(halves);
    const auto even = [&](int w) { return (halves.word[w] & 0xffffU) | halves.word[w + 1] << 16; };
    const auto odd = [&](int w) { return halves.word[w] >> 16 | (halves.word[w + 1] & 0xffff0000U); };
    return tile::operand_from_halves<Half>({{even(0), even(2), odd(0), odd(2)}});
  }

  /// `scales` is the table's row for this slice's group.
  static AW_DEVICE void add_slice(Sums& sums, const Layout& warp, const typename Bytes::Tile& weights,
                                  const Tokens& tokens, int stage, int first_k, int scales) {
    const int lane = tile::lane_index();
    const auto group_of = [&](int row) { return simt::load_shared<GroupScale>(scales + 8 * (warp.first_row + row)); };
    Sums unscaled;
    const auto multiply = [&](int step) {
      const int k = first_k + step + 8 * Atom::k_group(lane);
      tile::Operand<Half> a[Sums::row_atoms][Atom::a_rows];
      AW_UNROLL
      for (int r = 0; r < Sums::row_atoms * Atom::a_rows; ++r) {
        const int row = r / Atom::a_rows * Atom::rows + Atom::a_row(lane, r % Atom::a_rows);
        a[r / Atom::a_rows][r % Atom::a_rows] = weights_at(weights, warp.first_row + row, k, group_of(row).zero);
      }
      tile::multiply_atoms(unscaled, a, [&](int j) {
        return in_weights_order(tokens.tile(stage).load(warp.first_token + j * Atom::cols + Atom::b_row(lane), k / 8));
      });
    };
    if constexpr (tile::multiplies_floats) {
      AW_ROLLED
      for (int step = 0; step < slice; step += depth) multiply(step);
    } else {
      AW_UNROLL
      for (int step = 0; step < slice; step += depth) multiply(step);
    }
    float factors[Sums::held_rows];
    AW_UNROLL
    for (int held = 0; held < Sums::held_rows; ++held) factors[held] = group_of(Sums::row(held)).scale;
    sums.add_scaled(
        unscaled, [&](int held) { return factors[held]; },
        [&]([[maybe_unused]] int col) {
          if constexpr (Tokens::rescaled) {
            return tokens.factor(stage, warp.first_token + col);
          } else {
            return 1.0F;
          }
        });
  }
};

}  // namespace anywarp::quant_gemm
