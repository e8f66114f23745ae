#pragma once

// The skinny GEMM's step for fp4 weights and bf16 tokens that are stored in nibble order. A code's bits then only move
// to the bottom of a bf16's exponent, which takes a fifth less of the integer pipe than looking them up in order.

#include "backends/fp8_halves.hpp"
#include "kernels/gemm/tile/skinny_quantised.hpp"

namespace anywarp::gemm::tiled {

template <Format format>
class SkinnyFp4 : public SkinnyGroups<BF16, 4> {
 public:
  using SkinnyGroups::SkinnyGroups;
  struct Constants {};
  static constexpr bool has_nibble_order = true;

  static AW_DEVICE float factor(const Problem& /*p*/) { return static_cast<float>(1 << loss); }

  AW_DEVICE void add_to(SkinnySums& sums, const Problem& p, const Constants& /*constants*/) {
    Stored later = {};
    load<u8, is_mx ? 32 : 16>(p.w, /*of_zeros=*/false, scales_);
    if (!is_mx) load<u8, 16>(p.w, /*of_zeros=*/false, later, 1);
    clear_past_k([&](int slab) {
      AW_UNROLL
      for (int row = 0; row < lane_rows; ++row) scales_[row][slab] = later[row][slab] = 0;  // They may be NaN.
    });
    if constexpr (is_mx) {
      u32 largest = 0;
      for_each_chunk([&](int row, int slab) { largest = greater(largest, scales_[row][slab]); });
      if (simt::any_lane(largest + lift > 254)) return add_with_large_scales(sums);
      change(scales_, [](u32 exponent) { return exponent * 0x00800080U + lift * 0x00800080U; });
    } else {
      for_each_chunk([&](int row, int slab) {
        const Chunk pair{{fp8_pair_as_f16(scales_[row][slab] | later[row][slab] << 8, false)}};
        const auto lifted = [&](int i) {
          return fp8_pair_factor(false) * element<F16>(pair, i) * bit_cast<float>((127U + lift) << 23);
        };
        scales_[row][slab] = high_halves(lifted(0), lifted(1));
      });
    }
    add(sums, [](const Chunk& small, u32 scales, int half) {
      return tile::operand_from_codes<BF16, false>(small, is_mx ? scales : tile::both_halves(scales, half), no_bias, 0);
    });
  }

 private:
  static constexpr bool is_mx = format == Format::mxfp4;
  /// The codes are 2^-126 times their values, and the weights 2^-loss. That keeps the least of MXFP4's exact, and the
  /// largest of NVFP4's scales finite.
  static constexpr int loss = is_mx ? 5 : 7, lift = 126 - loss;
  static constexpr u32 no_bias = 0x80008000U;

  /// Past 64, a scale and the lift take a multiplication each.
  AW_DEVICE void add_with_large_scales(SkinnySums& sums) {
    change(scales_, [](u32 exponent) { return exponent == 255 ? ~0U : greater(exponent * 0x00800080U, 0x00400040U); });
    add(sums, [](const Chunk& small, u32 scale, int /*half*/) {
      return tile::operand_from_codes<BF16, true>(small, (127U + lift) * 0x00800080U, no_bias, scale);
    });
  }

  template <class OperandOf>
  AW_DEVICE void add(SkinnySums& sums, OperandOf operand_of) const {
    AW_UNROLL
    for (int slab = 0; slab < slabs; ++slab) {
      multiply(
          sums,
          [&](int row, int i) { return operand_of(spread(codes_[row][slab].word[i]), scales_[row][slab], i / 2); },
          [&](int i) { return tile::operand_from_halves<BF16>(tokens_[slab][i]); });
    }
  }

  /// `odd` has the magnitudes and signs of two pairs: one in place, and one a nibble lower.
  static AW_DEVICE Chunk spread(u32 word) {
    constexpr u32 signs = 0x88008800U, kept = 0x81c081c0U;
    const u32 odd[2] = {ptx::select_bits(signs, word << 8, word << 2), ptx::select_bits(signs, word, word >> 6)};
    return {{odd[0] << 4 & kept, odd[0] & kept, odd[1] << 4 & kept, odd[1] & kept}};
  }
};

}  // namespace anywarp::gemm::tiled
