#pragma once

// Eight quantised codes to an operand, in the order of k. Each code is planted in the bits of a half, one FMA turns
// that into its exact value, and a second may scale it.

#include "backends/maths.hpp"
#include "primitives.hpp"

namespace anywarp::tile {

/// T is a type that the unit takes. A group's `terms` are two halves: a term for its zero, and its scale. fp4 has no
/// zero, and a scale in each. Without `scales`, only fp4's are applied, and its products with them must be exact.
template <class T, bool scales>
class Dequantise {
  using Half = CodeHalf<T>;
  static constexpr bool is_f16 = std::is_same_v<Half, F16>;
  static constexpr int fraction_bits = is_f16 ? 10 : 7, bias = is_f16 ? 15 : 127;
  // The top byte of the halves whose last bit counts one: 1024 and 128.
  static constexpr u32 integer_top = is_f16 ? 0x64 : 0x43;

 public:
  /// Whether this scale keeps every code that is not zero a normal half.
  static AW_DEVICE bool takes_scale(float scale, bool is_fp8) {
    const float least = !is_f16 ? 0x1p-100F : is_fp8 ? 0x1p-5F : 0x1p-13F;
    return scales && magnitude(scale) >= least && magnitude(scale) <= (is_f16 ? 0x1p7F : 0x1p100F);
  }

  static AW_DEVICE u32 fp4_terms(float first, float second) { return narrow_pair<Half>(first, second); }
  /// For a zero up to 128.
  static AW_DEVICE u32 int4_terms(u32 zero, float scale) {
    return fp4_terms(0, scale) + ((0x80 | integer_top) << 8) + zero;
  }
  static AW_DEVICE u32 int8_terms(int zero, float scale) {
    return narrow_pair<Half>(static_cast<float>((is_f16 ? -1024 - 128 : 0) - zero), scale);
  }

  static AW_DEVICE Operand<T> int4(u32 word, u32 terms) {
    return operand_from_codes<T, scales>(nibbles_under(integer_top, word), exp2_pair(0), first(terms), second(terms));
  }

  static AW_DEVICE Operand<T> int8(u32 low, u32 high, u32 terms) {
    Chunk pairs;
    if constexpr (is_f16) {
      pairs = bytes_under(integer_top, low ^ signs, high ^ signs);
    } else {
      pairs = bit_cast<Chunk>(operand_from_int8<T>(low, high));
    }
    return operand_from_codes<T, scales>(pairs, exp2_pair(0), first(terms), second(terms));
  }

  static AW_DEVICE Operand<T> fp4(u32 word, u32 terms, bool takes_second) {
    Chunk pairs = nibbles_under(0, word);
    // The magnitude goes to the bottom of the exponent and the top of the fraction, so that subnormals agree.
    AW_UNROLL
    for (u32& pair : pairs.word) pair = is_f16 ? (pair << 9 | pair << 12) & 0x8e008e00U : pair * 0x1040U & 0x81c081c0U;
    return operand_from_codes<T, true>(pairs, exp2_pair(bias - 1), 0, first(takes_second ? terms >> 16 : terms));
  }

  /// One NaN makes all eight NaN, as it will their accumulator.
  static AW_DEVICE Operand<T> fp8(u32 low, u32 high, u32 terms, bool is_fnuz) {
    const auto nans = [&](u32 word) {
      return is_fnuz ? word & ~((word & ~signs) + ~signs) : (word & ~signs) + 0x01010101U;
    };
    constexpr u32 place = 1U << (fraction_bits - 3);
    Chunk pairs = bytes_under(0, low, high);
    AW_UNROLL
    for (u32& pair : pairs.word) pair = pair * place + (pair & 0x00800080U) * (256 - place);
    return operand_from_codes<T, scales>(pairs, is_fnuz ? exp2_pair(bias - 8) : exp2_pair(bias - 7),
                                         ((nans(low) | nans(high)) & signs) != 0 ? 0x7fff7fffU : 0, second(terms));
  }

 private:
  static constexpr u32 signs = 0x80808080U;

  static AW_DEVICE u32 exp2_pair(int exponent) { return (bias + exponent) * (0x10001U << fraction_bits); }
  static AW_DEVICE u32 first(u32 terms) { return pick_bytes(terms, 0, 0x1010); }
  static AW_DEVICE u32 second(u32 terms) { return pick_bytes(terms, 0, 0x3232); }

  /// Halves whose low bytes are these eight.
  static AW_DEVICE Chunk bytes_under(u32 top, u32 low, u32 high) {
    return {{pick_bytes(top, low, 0x0504), pick_bytes(top, low, 0x0706), pick_bytes(top, high, 0x0504),
             pick_bytes(top, high, 0x0706)}};
  }
  static AW_DEVICE Chunk nibbles_under(u32 top, u32 word) {
    const u32 even = word & 0x0f0f0f0fU;
    const u32 odd = word >> 4 & 0x0f0f0f0fU;
    return bytes_under(top, pick_bytes(even, odd, 0x5140), pick_bytes(even, odd, 0x7362));
  }
};

}  // namespace anywarp::tile
