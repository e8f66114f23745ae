#pragma once

// A warp's product of 32 rows of weights and 8 tokens, over a *step*: one cache line of each row. A lane has four rows
// and one token, and of each of the line's two *slabs* a chunk, which lies in one group.

#include "backends/tile/addresses.hpp"
#include "backends/tile/early_start.hpp"
#include "backends/tile/sums.hpp"
#include "kernels/gemm/tile/skinny_variants.hpp"

namespace anywarp::gemm::tiled {

inline constexpr int lane_rows = skinny_rows / 8;
using SkinnySums = tile::Sums<tile::Atom, lane_rows / 2, 1>;

/// What a lane multiplies.
struct SkinnyLane {
  Segment segment;
  const char *token, *codes, *scales, *zeros;  // The last three are the matrix's.
  u32 rows[lane_rows];
};

/// Both operands, as they are stored.
template <int bits, int token_bits>
class SkinnyOperands {
 public:
  static constexpr int slabs = 2, chunk_k = 128 / bits, operands = chunk_k / 8, slab_k = 4 * chunk_k;
  static constexpr int depth = slabs * slab_k, weight_bits = bits;
  /// Whether the tokens must be in nibble order.
  static constexpr bool has_nibble_order = false;

  /// What the sums of all steps are to be multiplied by.
  static AW_DEVICE float factor(const Problem& /*p*/) { return 1; }

  /// A chunk past K loads the last one again, so that no load has a condition.
  AW_DEVICE SkinnyOperands(const Problem& p, const SkinnyLane& lane, int step)
      : lane_(lane),
        first_k_(step * depth + tile::lane_index() % 4 * chunk_k),
        last_k_(p.k - chunk_k),
        step_(simt::opaque(step)),
        is_whole_((step + 1) * depth <= p.k) {
    for_each_slab(
        is_whole_, 64, [&](int slab) { return tile::advanced(lane.codes, k_of(slab) / 8, bits); }, p.w.data, 0,
        [&](int row, int slab, const char* at) { codes_[row][slab] = tile::load_from_line(at); });
    AW_UNROLL
    for (int slab = 0; slab < slabs; ++slab) {
      const char* own = tile::advanced(lane.token, k_of(slab), token_bits / 8);
      AW_UNROLL
      for (int i = 0; i < token_chunks; ++i) tokens_[slab][i] = simt::load_global<Chunk>(own + 16 * i);
    }
  }

 protected:
  static constexpr int token_chunks = token_bits / bits;

  /// Calls `function(row, slab, address)`, where `first_of(slab)` is in the first row of `all`. If `is_even`, the
  /// slabs are `apart` bytes from each other, which saves half of the addresses.
  template <class FirstOf, class Function>
  AW_DEVICE void for_each_slab(bool is_even, int apart, FirstOf first_of, const MatrixStack& all, int shift,
                               Function function) const {
    if (is_even) {
      return for_each_row(0, first_of(0), all, shift, [&](int row, const char* at) {
        AW_UNROLL
        for (int slab = 0; slab < slabs; ++slab) function(row, slab, at + slab * apart);
      });
    }
    AW_UNROLL
    for (int slab = 0; slab < slabs; ++slab)
      for_each_row(slab, first_of(slab), all, shift, [&](int row, const char* at) { function(row, slab, at); });
  }

  AW_DEVICE u32 k_of(int slab) const { return lesser(first_k_ + slab * slab_k, last_k_); }

  AW_DEVICE bool has_slab(int slab) const { return (first_k_ & -slab_k) + slab * slab_k <= last_k_; }

  /// Calls `function(row, address)` for each of the lane's rows of `all`, where `first` is in its first row.
  template <class Function>
  AW_DEVICE void for_each_row(int slab, const char* first, const MatrixStack& all, int shift, Function function) const {
    // Without a zero that it cannot see, the compiler would keep every row's offsets in registers.
    const u32 pitch = static_cast<u32>(all.row_pitch) + (step_ >> (30 + slab));
    AW_UNROLL
    for (int row = 0; row < lane_rows; ++row) function(row, tile::advanced(first, lane_.rows[row] >> shift, pitch));
  }

  /// Makes zeros of the chunks past K, and calls `function(slab)` for each.
  template <class Function>
  AW_DEVICE void clear_past_k(Function function) {
    if (is_whole_) return;
    AW_UNROLL
    for (int slab = 0; slab < slabs; ++slab) {
      if (first_k_ + slab * slab_k <= last_k_) continue;
      AW_UNROLL
      for (int row = 0; row < lane_rows; ++row) codes_[row][slab] = {};
      AW_UNROLL
      for (Chunk& chunk : tokens_[slab]) chunk = {};
      function(slab);
    }
  }

  /// sums += a slab's product. `weights_of(row, i)` and `tokens_of(i)` make its operands.
  template <class WeightsOf, class TokensOf>
  static AW_DEVICE void multiply(SkinnySums& sums, WeightsOf weights_of, TokensOf tokens_of) {
    AW_UNROLL
    for (int i = 0; i < operands; ++i) {
      const auto b = tokens_of(i);
      AW_UNROLL
      for (int atom = 0; atom < SkinnySums::row_atoms; ++atom) {
        const decltype(tokens_of(0)) a[2] = {weights_of(2 * atom, i), weights_of(2 * atom + 1, i)};
        tile::Atom::multiply(sums.atom[atom][0], a, b);
      }
    }
  }

  const SkinnyLane& lane_;
  int first_k_, last_k_;
  u32 step_;
  bool is_whole_;  // Whether all of the step is within K.
  Chunk codes_[lane_rows][slabs], tokens_[slabs][token_chunks];
};

/// Weights of the tokens' own half type.
template <class T>
class SkinnyHalves : public SkinnyOperands<16, 16> {
 public:
  using SkinnyOperands::SkinnyOperands;
  struct Constants {};

  AW_DEVICE void add_to(SkinnySums& sums, const Problem& /*p*/, const Constants& /*constants*/) {
    clear_past_k([](int /*slab*/) {});
    AW_UNROLL
    for (int slab = 0; slab < slabs; ++slab) {
      multiply(
          sums, [&](int row, int /*only*/) { return tile::operand_from_halves<T>(codes_[row][slab]); },
          [&](int /*only*/) { return tile::operand_from_halves<T>(tokens_[slab][0]); });
    }
  }
};

/// Both operands in fp8. A step is one block of scales.
class SkinnyBlockFp8 : public SkinnyOperands<8, 8> {
  static_assert(depth == scale_block);

 public:
  using SkinnyOperands::SkinnyOperands;
  struct Constants {};

  AW_DEVICE void add_to(SkinnySums& sums, const Problem& p, const Constants& /*constants*/) {
    const Segment& segment = lane_.segment;
    const u32 block = k_of(0) / scale_block;
    float row_scales[lane_rows] = {1, 1, 1, 1}, token_scales[2];
    if (p.w.scale.data != nullptr) {
      for_each_row(0, tile::advanced(lane_.scales, block, p.w.scale.column_pitch), p.w.scale, p.w.scale_row_shift,
                   [&](int row, const char* at) { row_scales[row] = simt::load_global<float>(at); });
    }
    AW_UNROLL
    for (int i = 0; i < 2; ++i) {
      const int token = lesser(segment.first + SkinnySums::first_column() + i, segment.end - 1);
      token_scales[i] = simt::load_global<float>(p.x_scale.at(segment.batch, token, static_cast<int>(block)));
    }
    clear_past_k([](int /*slab*/) {});
    const auto operand = [](const Chunk& codes, int i) {
      return tile::operand_from_fp8(codes.word[2 * i], codes.word[2 * i + 1], /*is_fnuz=*/false);
    };
    SkinnySums own;
    AW_UNROLL
    for (int slab = 0; slab < slabs; ++slab) {
      multiply(
          own, [&](int row, int i) { return operand(codes_[row][slab], i); },
          [&](int i) { return operand(tokens_[slab][0], i); });
    }
    sums.add_scaled(
        own, [&](int row) { return row_scales[row]; },
        [&](int token) { return token_scales[token - SkinnySums::first_column()] * tile::fp8_product_scale; });
  }
};

}  // namespace anywarp::gemm::tiled
