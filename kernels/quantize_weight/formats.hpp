#pragma once

// Each format is made from the range of a row or a group. It then stores that scale and encodes those pieces.

#include "backends/maths.hpp"
#include "kernels/quantize_weight/problem.hpp"

namespace anywarp::quantize_weight {

inline constexpr float least_scale = 1e-12F;

/// Adding this rounds a small value to an integer, which `integer_in` then reads from the sum's low bits.
inline constexpr float rounder = 0x1.8p23F;
AW_SHARED_CODE u32 integer_in(float sum) { return bit_cast<u32>(sum) - 0x4b400000U; }

/// Divides in three instructions, by Markstein's correction. The quotient is the correctly rounded one unless a step
/// underflows, and with these scales that happens only far below the first code.
class Scale {
 public:
  AW_SHARED_CODE explicit Scale(float value) : value_(value), inverse_(1 / value) {}

  AW_SHARED_CODE float value() const { return value_; }
  AW_SHARED_CODE bool is_finite() const { return (bit_cast<u32>(value_) & ~sign_bit) < infinity_bits; }
  AW_SHARED_CODE float divide(float x) const {
    const float estimate = x * inverse_;
    return fused(fused(-estimate, value_, x), inverse_, estimate);
  }

 private:
  float value_, inverse_;
};

/// Each word is `finish(word, first)` of the fields `code_of(i)` from value `first` on, which must fit.
template <int bits, class CodeOf, class Finish>
AW_SHARED_CODE Codes<bits> pack(bool is_finite, CodeOf code_of, Finish finish) {
  constexpr int fields = 32 / bits;
  Codes<bits> codes;
  AW_UNROLL_EVERYWHERE
  for (int first = 0; first < piece_size; first += fields) {
    u32 word = 0;
    AW_UNROLL_EVERYWHERE
    for (int i = 0; i < fields; ++i) word += code_of(first + i) << bits * i;
    codes.word[first / fields] = is_finite ? finish(word, first) : 0;
  }
  return codes;
}

/// `scaled(magnitude)` must be under 23.
template <class T, class Scaled>
AW_SHARED_CODE Codes<4> pack_e2m1(bool is_finite, const Piece<T>& piece, Scaled scaled) {
  // As a function of the magnitude, a code is the least of three lines. Rounding each of them keeps their order.
  const auto unsigned_code = [&](int i) {
    const float size = scaled(__builtin_fabsf(piece[i]));
    const auto line = [&](float slope, float start) { return bit_cast<u32>(fused(size, slope, rounder + start)); };
    return integer_in(bit_cast<float>(lesser(lesser(line(2, 0), line(1, 2)), line(0.5F, 4))));
  };
  const auto saturate_and_sign = [&](u32 word, int first) {
    constexpr u32 top_bits = 0x88888888U;
    u32 signs = 0;
    AW_UNROLL_EVERYWHERE
    for (int i = 7; i >= 0; --i) signs = signs << 4 | piece.leading_bits(first + i) >> 28;
    const u32 past_7 = word & top_bits;
    return ((word | (past_7 - (past_7 >> 3))) & ~top_bits) | (signs & top_bits);
  };
  return pack<4>(is_finite, unsigned_code, saturate_and_sign);
}

class Int8 {
 public:
  AW_SHARED_CODE explicit Int8(u32 amax) : scale_(greater(bit_cast<float>(amax) / 127, least_scale)) {}

  template <class Memory>
  AW_SHARED_CODE void store_scale(const Problem& p, int row) const {
    Memory::store(p.scale.at(0, row), scale_.value());
  }

  template <class T>
  AW_SHARED_CODE Codes<8> encode(const Piece<T>& piece) const {
    const auto plus_128 = [&](int i) { return integer_in(scale_.divide(piece[i]) + rounder) + 128; };
    return pack<8>(scale_.is_finite(), plus_128, [](u32 word, int /*first*/) { return word ^ 0x80808080U; });
  }

 private:
  Scale scale_;
};

class Int4 {
 public:
  static constexpr int largest_group = 128;

  AW_SHARED_CODE Int4(Range range, float /*tensor_scale*/)
      : scale_(greater((bit_cast<float>(range.above) + bit_cast<float>(range.below)) / 15, least_scale)),
        zero_(scale_.is_finite() ? integer_in(scale_.divide(bit_cast<float>(range.below)) + rounder) : 0) {}

  template <class Memory>
  AW_SHARED_CODE void store_scale(const Problem& p, int row, int group) const {
    Memory::store(p.scale.at(0, row, group), scale_.value());
    Memory::store(p.zero.at(0, row, group), static_cast<u8>(zero_));
  }

  /// The lowest value's code is 0, so only the top needs a clamp.
  template <class T>
  AW_SHARED_CODE Codes<4> encode(const Piece<T>& piece) const {
    const auto code = [&](int i) { return lesser(integer_in(scale_.divide(piece[i]) + rounder) + zero_, 15U); };
    return pack<4>(scale_.is_finite(), code, [](u32 word, int /*first*/) { return word; });
  }

 private:
  Scale scale_;
  u32 zero_;
};

class Mxfp4 {
 public:
  static constexpr int largest_group = 32;

  AW_SHARED_CODE Mxfp4(Range range, float /*tensor_scale*/)
      : scale_(range.amax() < infinity_bits ? greater(range.amax() >> 23, 2U) - 2 : 255) {}

  template <class Memory>
  AW_SHARED_CODE void store_scale(const Problem& p, int row, int group) const {
    Memory::store(p.scale.at(0, row, group), static_cast<u8>(scale_));
  }

  template <class T>
  AW_SHARED_CODE Codes<4> encode(const Piece<T>& piece) const {
    const auto inverse = bit_cast<float>((254 - scale_) << 23);
    return pack_e2m1(scale_ != 255, piece, [&](float value) { return value * inverse; });
  }

 private:
  u32 scale_;
};

class Nvfp4 {
 public:
  static constexpr int largest_group = 16;

  AW_SHARED_CODE Nvfp4(Range range, float tensor_scale)
      : scale_(group_scale(range.amax(), tensor_scale)), both_(to_float(scale_) * tensor_scale) {}

  /// What a group adds to the tensor's amax. A group is one piece.
  static AW_SHARED_CODE u32 finite_amax(Range range) { return range.amax() < infinity_bits ? range.amax() : 0; }
  static AW_SHARED_CODE float tensor_scale(u32 amax) { return greater(bit_cast<float>(amax) / (6 * 448), least_scale); }

  template <class Memory>
  AW_SHARED_CODE void store_scale(const Problem& p, int row, int group) const {
    Memory::store(p.scale.at(0, row, group), scale_.bits);
  }

  template <class T>
  AW_SHARED_CODE Codes<4> encode(const Piece<T>& piece) const {
    return pack_e2m1(both_.is_finite(), piece, [&](float value) { return both_.divide(value); });
  }

 private:
  static AW_SHARED_CODE Fp8 group_scale(u32 amax, float tensor_scale) {
    const float wanted[4] = {greater(bit_cast<float>(amax) / (6 * tensor_scale), 0x1p-9F)};
    return {static_cast<u8>(amax < infinity_bits ? narrow_to_fp8_word(wanted) & 0x7fU : 0x7fU)};
  }

  Fp8 scale_;
  Scale both_;
};

/// The row's channel_scale, for the format that has one.
template <class Format, class Memory>
AW_SHARED_CODE float tensor_scale_of(const Problem& p, int row) {
  return std::is_same_v<Format, Nvfp4> ? Memory::template load<float>(p.channel_scale.at(0, row)) : 1;
}

/// A call's launches, in a tier's kernels. NVFP4 needs the tensor's amax before its first code, so it reads w twice:
/// `find_tensor_scale` leaves each row's amax in channel_scale, and then replaces them all with the tensor's scale.
template <class Tier>
void launch(const QuantizeWeight& op, const Tier& tier) {
  with_float_type(op.w.dtype(), [&](auto type) {
    using T = decltype(type);
    if (op.format == QuantFormat::nvfp4) {
      tier.template find_tensor_scale<T>();
      tier.template by_groups<T, Nvfp4>();
    } else if (op.format == QuantFormat::mxfp4) {
      tier.template by_groups<T, Mxfp4>();
    } else if (op.bits == 4) {
      tier.template by_groups<T, Int4>();
    } else {
      tier.template by_rows<T>();
    }
  });
}

}  // namespace anywarp::quantize_weight
