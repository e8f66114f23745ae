#pragma once

// Eight quantised codes to an operand, exactly and in the order of k. Each code is planted in the bits of a half, and
// one FMA turns that into its value.

#include "platform.hpp"
#include "primitives.hpp"

namespace anywarp::tile {

/// T is a type that the unit takes. A `term` is a pair of halves that serves a whole group.
template <class T>
class Dequantise {
  using Half = CodeHalf<T>;
  static constexpr bool is_f16 = std::is_same_v<Half, F16>;
  static constexpr int fraction_bits = is_f16 ? 10 : 7, bias = is_f16 ? 15 : 127;
  // The top byte of the halves whose last bit counts one: 1024 and 128.
  static constexpr u32 integer_top = is_f16 ? 0x64 : 0x43;
  // fp4 times an fp8 scale is exact in both halves, but the scale and the lift out of the subnormals do not fit one.
  // So its operands stay 256 times too small, unless the unit would flush them.
  static constexpr bool lifts_twice = platform.flushes_subnormals && std::is_same_v<T, F16>;

 public:
  /// What products of `fp4` must be multiplied by.
  static constexpr float fp4_product_scale = lifts_twice ? 1 : 256;

  static AW_DEVICE u32 int4_term(int zero) { return negated((1 << fraction_bits) + zero); }
  static AW_DEVICE u32 int8_term(int zero) { return negated((is_f16 ? 1024 + 128 : 0) + zero); }
  /// A half for each of two fp8 scales, of which `fp4` takes the one that `second` names.
  static AW_DEVICE u32 fp4_terms(float first, float second) {
    constexpr float lift = is_f16 ? 0x1p6F : 0x1p118F;
    return narrow_pair<Half>(first * lift, second * lift);
  }
  /// The same for no scale and no `fp4_product_scale`.
  static constexpr u32 plain_fp4_terms = (2 * bias - (lifts_twice ? 9 : 1)) * (0x10001U << fraction_bits);

  static AW_DEVICE Operand<T> int4(u32 word, u32 term) {
    return operand_from_codes<T>(nibbles_under(integer_top, word), exp2_pair(0), term);
  }

  static AW_DEVICE Operand<T> int8(u32 low, u32 high, u32 term) {
    if constexpr (is_f16) {
      return operand_from_codes<T>(bytes_under(integer_top, low ^ signs, high ^ signs), exp2_pair(0), term);
    } else {
      return operand_from_codes<T>(bit_cast<Chunk>(operand_from_int8<T>(low, high)), exp2_pair(0), term);
    }
  }

  static AW_DEVICE Operand<T> fp4(u32 word, u32 terms, bool second) {
    Chunk pairs = nibbles_under(0, word);
    // The magnitude goes to the bottom of the exponent and the top of the fraction, so that subnormals agree.
    AW_UNROLL
    for (u32& pair : pairs.word) pair = is_f16 ? (pair << 9 | pair << 12) & 0x8e008e00U : pair * 0x1040U & 0x81c081c0U;
    if constexpr (lifts_twice) pairs = bit_cast<Chunk>(operand_from_codes<T>(pairs, exp2_pair(8), 0));
    return operand_from_codes<T>(pairs, pick_bytes(second ? terms >> 16 : terms, 0, 0x1010), 0);
  }

  /// One NaN makes all eight NaN, as it will their accumulator.
  static AW_DEVICE Operand<T> fp8(u32 low, u32 high, bool is_fnuz) {
    const auto nans = [&](u32 word) {
      return is_fnuz ? word & ~((word & ~signs) + ~signs) : (word & ~signs) + 0x01010101U;
    };
    constexpr u32 place = 1U << (fraction_bits - 3);
    Chunk pairs = bytes_under(0, low, high);
    AW_UNROLL
    for (u32& pair : pairs.word) pair = pair * place + (pair & 0x00800080U) * (256 - place);
    return operand_from_codes<T>(pairs, is_fnuz ? exp2_pair(bias - 8) : exp2_pair(bias - 7),
                                 ((nans(low) | nans(high)) & signs) != 0 ? 0x7fff7fffU : 0);
  }

 private:
  static constexpr u32 signs = 0x80808080U;

  static AW_DEVICE u32 exp2_pair(int exponent) { return (bias + exponent) * (0x10001U << fraction_bits); }
  static AW_DEVICE u32 negated(int value) {
    return narrow_pair<Half>(static_cast<float>(-value), static_cast<float>(-value));
  }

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
