#pragma once

// An *item* of the pipelined GEMV: 512 bytes of each of eight rows, in shared memory as they are in global memory.
//
// Each quad of lanes has the x of 64 of those bytes, a *span*, as its own column of the MMA's B. A's rows are the spans
// of a pair of rows of weights, so one diagonal of the product has their dot products. Each of the four pairs has its
// spans in another order, which leaves every lane with one span of one pair to scale.

#include "backends/tile/dequantise.hpp"
#include "backends/tile/nibble_order.hpp"
#include "backends/tile/products.hpp"
#include "kernels/gemm/tile/gemv_vectors.hpp"

namespace anywarp::gemm::tiled {

template <class T, Format format>
struct GemvItem {
  static constexpr int bits = bits_of(format), pairs = 4, spans = 8, span_bytes = 64, span_k = 8 * span_bytes / bits;
  static constexpr int row_bytes = spans * span_bytes, bytes = 2 * pairs * row_bytes, operands = span_k / 32;
  static constexpr bool may_lift = format == Format::fp8 && std::is_same_v<T, BF16>;

  /// A lane's quarter of its quad's x.
  struct Vector {
    Chunk chunk[operands];
    bool is_lifted;  // To f16, which one instruction makes of two fp8 weights, where bf16 takes five.

    /// By the whole warp.
    static AW_DEVICE Vector at(const char* address) {
      Vector x{};
      AW_UNROLL
      for (int i = 0; i < operands; ++i) x.chunk[i] = simt::load_global<Chunk>(address + 16 * i);
      if constexpr (bits == 4) {
        AW_UNROLL
        for (Chunk& own : x.chunk) own = tile::in_nibble_order(own);
      }
      if (!may_lift) return x;
      Vector lifted = x;
      lifted.is_lifted = true;
      AW_UNROLL
      for (Chunk& own : lifted.chunk) lifted.is_lifted &= lift_to_f16(own);
      return simt::any_lane(!lifted.is_lifted) ? x : lifted;
    }
  };

  /// Whose dot products a lane gets.
  static AW_DEVICE int own_pair() { return tile::lane_index() % 4 ^ tile::lane_index() / 8; }
  static AW_DEVICE int own_span() { return tile::lane_index() % 4 * 2 + tile::lane_index() / 4 % 2; }

  /// `place` is that of the lane's 16 bytes of the first row. int4's two `zeros`, if it has any, are those of its own
  /// pair and span.
  static AW_DEVICE FloatPair multiply(int place, const Vector& x, [[maybe_unused]] bool has_zeros,
                                      [[maybe_unused]] const u32 (&zeros)[2]) {
    if constexpr (format == Format::int4) {
      const auto offset = [](u32 zero) { return static_cast<float>(lesser(zero, 128U)) * -Dequantise::unit; };
      const u32 usual = narrow_pair<T>(offset(8), offset(8));
      u32 offsets[pairs] = {usual, usual, usual, usual};
      if (has_zeros) {
        const u32 own = narrow_pair<T>(offset(zeros[0]), offset(zeros[1]));
        AW_UNROLL
        for (int pair = 0; pair < pairs; ++pair)
          offsets[pair] = simt::shuffle(own, tile::lane_index() ^ own_pair() ^ pair);
      }
      return dots<T>(place, x, 1 / Dequantise::unit, [&](const u32* codes, int pair, int row) {
        return int4(codes[0], ptx::both_halves(offsets[pair], row));
      });
    } else if constexpr (format == Format::half) {
      return dots<T>(place, x, 1, [](const u32* codes, int /*pair*/, int /*row*/) {
        return tile::operand_from_halves<T>({{codes[0], codes[1], codes[2], codes[3]}});
      });
    } else if constexpr (format == Format::int8) {
      return dots<T>(place, x, tile::int8_product_scale<T>, [](const u32* codes, int /*pair*/, int /*row*/) {
        return Dequantise::int8(codes[0], codes[1], Dequantise::int8_terms(0, 1));
      });
    } else {
      if (!may_lift || x.is_lifted) {
        return dots<F16>(place, x, may_lift ? 1 / f16_lift : 1, [](const u32* codes, int /*pair*/, int /*row*/) {
          return tile::f16_of_fp8(codes[0], codes[1]);
        });
      }
      return dots<T, /*is_rare=*/true>(place, x, 1, [](const u32* codes, int /*pair*/, int /*row*/) {
        return Dequantise::fp8(codes[0], codes[1], Dequantise::fp8_terms(1), false);
      });
    }
  }

  /// Over the spans. Lane i then has pair i's, for the first four.
  static AW_DEVICE float total(float own) {
    AW_UNROLL
    for (const int mask : {4, 9, 18}) own += bit_cast<float>(simt::shuffle_xor(bit_cast<u32>(own), mask));
    return own;
  }

 private:
  using Dequantise = tile::Dequantise<T, /*scales=*/false>;

  /// In nibble order, and in Dequantise's unit. The odd nibbles stay where they are, and are lifted 16 times less.
  static AW_DEVICE tile::Operand<T> int4(u32 word, u32 offset) {
    constexpr bool is_f16 = std::is_same_v<T, F16>;
    constexpr u32 lifts[2] = {is_f16 ? 0x78007800U : 0x7f007f00U, is_f16 ? 0x68006800U : 0x7d007d00U};
    Chunk halves;
    AW_UNROLL
    for (int i = 0; i < 4; ++i)
      halves.word[i] = ptx::fma_pair<T>(word >> i / 2 * 8 & 0x000f000fU << i % 2 * 4, lifts[i % 2], offset);
    return tile::operand_from_halves<T>(halves);
  }

  /// The operands are `1 / factor` times their values.
  template <class Unit, bool is_rare = false, class OperandOf>
  static AW_DEVICE FloatPair dots(int place, const Vector& x, float factor, OperandOf operand_of) {
    const bool is_odd = own_span() % 2 != 0;
    float kept[2] = {};
    const auto take = [&](int pair) {
      const int first = (place ^ 128 * pair) + 2 * pair * row_bytes;
      const Chunk codes[2] = {simt::load_shared<Chunk>(first), simt::load_shared<Chunk>(first + row_bytes)};
      float sums[4] = {};
      AW_UNROLL
      for (int i = 0; i < operands; ++i) {
        const tile::Operand<Unit> weights[2] = {operand_of(codes[0].word + bits / 4 * i, pair, 0),
                                                operand_of(codes[1].word + bits / 4 * i, pair, 1)};
        tile::Atom::multiply(sums, weights, tile::operand_from_halves<Unit>(x.chunk[i]));
      }
      AW_UNROLL
      for (int i = 0; i < 2; ++i) kept[i] = pair == own_pair() ? (is_odd ? sums[2 * i + 1] : sums[2 * i]) : kept[i];
    };
    if constexpr (is_rare) {
      AW_ROLLED
      for (int pair = 0; pair < pairs; ++pair) take(pair);
    } else {
      AW_UNROLL
      for (int pair = 0; pair < pairs; ++pair) take(pair);
    }
    return {factor * kept[0], factor * kept[1]};
  }
};

}  // namespace anywarp::gemm::tiled
