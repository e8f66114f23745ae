#pragma once

// Eight quantised codes to an operand, in the order of k. Each code is planted in the bits of a half, one FMA turns
// that into its exact value times a power of two, and a second may scale it.

#include "backends/fp8_halves.hpp"
#include "backends/maths.hpp"
#include "backends/tile/fp8_conversion.hpp"

namespace anywarp::tile {

/// T is a type that the unit takes. A group's `terms` are two halves: a term for its zero, and its scale. fp4 has no
/// zero, and a scale in each. Without `scales`, only fp4's are applied, and its products with them must be exact.
template <class T, bool scales>
class Dequantise {
  using Half = CodeHalf<T>;
  static constexpr bool is_f16 = std::is_same_v<Half, F16>;
  static constexpr int fraction_bits = is_f16 ? 10 : 7, bias = is_f16 ? 15 : 127;

 public:
  /// A byte read as a half counts least subnormals, and the largest power of two lifts one of those to this.
  static constexpr float unit = is_f16 ? 0x1p-9F : 0x1p-6F;
  /// What bf16's fp4 comes out as times its value.
  static constexpr float fp4_unit = 0x1p-5F;

  /// Whether this scale keeps every code that is not zero a normal half, and the terms finite.
  static AW_DEVICE bool takes_scale(float scale, bool is_fp8) {
    const float least = !is_f16 ? 0x1p-100F : is_fp8 ? 0x1p-5F : 0x1p-13F;
    return scales && magnitude(scale) >= least && magnitude(scale) <= (is_f16 || is_fp8 ? 0x1p6F : 0x1p100F);
  }

  /// For a zero up to 128.
  static AW_DEVICE u32 int4_terms(u32 zero, float scale) {
    return narrow_pair<Half>(static_cast<float>(zero) * -unit, scale * (1 / unit));
  }
  static AW_DEVICE u32 int8_terms(int zero, float scale) {
    return is_f16 ? narrow_pair<Half>(static_cast<float>(-1024 - 128 - zero), scale) : int4_terms(128 + zero, scale);
  }
  static AW_DEVICE u32 fp4_terms(float first, float second) {
    return narrow_pair<Half>(is_f16 ? first : first / fp4_unit, is_f16 ? second : second / fp4_unit);
  }
  static AW_DEVICE u32 fp8_terms(float scale) {
    return narrow_pair<Half>(0, is_f16 || converts_fp8 ? scale : scale * 0x1p120F);
  }

  /// The odd nibbles stay where they are, and are lifted 16 times less. Unless `scaled`, each is `unit` times its
  /// value.
  template <bool scaled = true>
  static AW_DEVICE Operand<T> int4(u32 word, u32 terms) {
    return operand_from_codes<T, scaled>(interleaved(word & nibbles, word & ~nibbles),
                                         exp2_pair(bias) - (4U << (16 + fraction_bits)), first(terms), second(terms));
  }

  /// In fewer instructions: codes i and i + 4 make a pair, and each is `unit` times its value.
  static AW_DEVICE Operand<T> unordered_int4(u32 word, u32 zero) {
    constexpr u32 pair = 0x000f000fU;
    return operand_from_codes<T, false>({{word & pair, word >> 4 & pair, word >> 8 & pair, word >> 12 & pair}},
                                        exp2_pair(bias), first(int4_terms(zero, 1)), 0);
  }

  /// In f16, 0x64bb is 1024 + bb.
  static AW_DEVICE Operand<T> int8(u32 low, u32 high, u32 terms) {
    return operand_from_codes<T, scales>(bytes_under(is_f16 ? 0x64 : 0, low ^ signs, high ^ signs),
                                         exp2_pair(is_f16 ? 0 : bias), first(terms), second(terms));
  }

  static AW_DEVICE u32 fp4_scale(u32 terms, bool is_second) {
    return pick_bytes(terms, 0, is_second ? 0x3232 : 0x1010);
  }
  AW_DEVICE Operand<T> fp4(u32 word, u32 scale) const {
#if defined(ANYWARP_FP4_CONVERSION)
    if (is_f16) return operand_from_codes<T, false>(ptx::cvt_fp4_word(word), scale, 0x80008000U, 0);
#endif
    if constexpr (is_f16) {
      Chunk pairs = interleaved(word & nibbles, word >> 4 & nibbles);
      // The magnitude goes to the bottom of the exponent and the top of the fraction, so that subnormals agree.
      AW_UNROLL
      for (u32& pair : pairs.word) pair = (pair << 9 | pair << 12) & 0x8e008e00U;
      return operand_from_codes<T, true>(pairs, exp2_pair(bias - 1), 0, scale);
    } else {
      // Of two look-ups, a code's sign turns one into 0. They give 3/4 plus a 32nd of its value. Scales have at most
      // four significant bits, so their product with 3/4 is exact, and so is the one FMA.
      const auto look_up = [&](u32 codes, u32 negated) {
        return pick_bytes(positives_, 0x70605850U, codes) + pick_bytes(negatives_, 0x10202830U, negated);
      };
      const u32 negated = word ^ 0x88888888U;
      const u32 offset = operand_from_codes<T, false>({{scale}}, 0xbf40bf40U, 0x80008000U, 0).word[0];
      return operand_from_codes<T, false>(
          bytes_under(0x3f, look_up(word, negated), look_up(upper_half(word), upper_half(negated))), scale, offset, 0);
    }
  }

  /// One NaN may make all eight NaN, as it will their accumulator.
  static AW_DEVICE Operand<T> fp8(u32 low, u32 high, u32 terms, bool is_fnuz) {
    if constexpr (converts_fp8) {
      const Chunk values = halves_of_fp8<Half>(std::uint64_t{high} << 32 | low, false);
      return scales ? operand_from_codes<T, false>(values, second(terms), 0x80008000U, 0)
                    : operand_from_halves<T>(values);
    }
    const auto nans = [&](u32 word) {
      return is_fnuz ? word & ~((word & ~signs) + ~signs) : word ^ (word + 0x01010101U);
    };
    const u32 poison = ((nans(low) | nans(high)) & signs) != 0 ? 0x7fff7fffU : 0;
    Chunk pairs = bytes_under(0, low, high);
    AW_UNROLL
    for (int w = 0; w < 4; ++w) {
      pairs.word[w] = is_f16 ? pairs.word[w] * 128 + (pairs.word[w] & 0x00800080U) * 128
                             : pick_bytes(low, high, 0x9180 + 0x2222 * w) * 16 & 0x87f087f0U;
    }
    if (!is_f16) return operand_from_codes<T, false>(pairs, second(terms), poison, 0);
    return operand_from_codes<T, scales>(pairs, is_fnuz ? exp2_pair(7) : exp2_pair(8), poison, second(terms));
  }

 private:
  static constexpr u32 signs = 0x80808080U, nibbles = 0x0f0f0f0fU;

  static AW_DEVICE u32 exp2_pair(int exponent) { return (bias + exponent) * (0x10001U << fraction_bits); }
  static AW_DEVICE u32 first(u32 terms) { return both_halves(terms, 0); }
  static AW_DEVICE u32 second(u32 terms) { return both_halves(terms, 1); }

  /// A dot product leaves NVIDIA's integer pipe to the look-ups, which fill it.
  static AW_DEVICE u32 upper_half(u32 word) {
#if defined(__CUDA_ARCH__)
    return __dp2a_lo(word, 0x0100U, 0U);
#else
    return word >> 16;
#endif
  }

  /// Halves whose low bytes are these eight.
  static AW_DEVICE Chunk bytes_under(u32 top, u32 low, u32 high) {
    return {{pick_bytes(top, low, 0x0504), pick_bytes(top, low, 0x0706), pick_bytes(top, high, 0x0504),
             pick_bytes(top, high, 0x0706)}};
  }
  /// The same under zeros, from each word in turn. Selector 12 gives a zero, so long as byte 4 is under 128.
  static AW_DEVICE Chunk interleaved(u32 even, u32 odd) {
    return {{pick_bytes(odd, even, 0xc0c4), pick_bytes(odd, even, 0xc1c5), pick_bytes(odd, even, 0xc2c6),
             pick_bytes(odd, even, 0xc3c7)}};
  }

  /// ptxas would load a constant afresh for every look-up, if it could see that it is one.
  static AW_DEVICE u32 unseen(u32 value) {
    return is_f16 ? 0 : value ^ 1 ^ lane_index() ^ exchange_xor<1>(lane_index());
  }

  u32 positives_ = unseen(0x4c484440U), negatives_ = unseen(0x34383c40U);
};

}  // namespace anywarp::tile
