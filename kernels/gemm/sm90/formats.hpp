#pragma once

// How a lane turns stored weights into wgmma's A operand. The tokens keep their order along K, so of each 16 weights of
// a row the lane needs 2t, 2t + 1, 2t + 8 and 2t + 9, with t its place among four.
//
// A format has `Codes`, which hold a chunk: 32 of K, for the lane's two rows. `pair(codes, step, row, upper, scales)`
// gives two weights as halves, each `unit` times its value.

#include "isa/sm90.hpp"

namespace anywarp::gemm {

/// A chunk's two words of constants, each with a half for either row. The first is the scale. The second is what
/// integers add for their zero, and fp4's scale for the later 16 weights.
struct alignas(8) ChunkScales {
  u32 first, second;
};

template <class T>
AW_DEVICE constexpr u32 for_half(u32 f16, u32 bf16) {
  return std::is_same_v<T, F16> ? f16 : bf16;
}

template <class T>
AW_DEVICE u32 multiply_pair(u32 a, u32 b) {
  return ptx::fma_pair<T>(a, b, 0x80008000U);
}

/// The two low bytes of a word, exactly.
template <class T>
AW_DEVICE u32 fp8_pair(u32 bytes) {
  const u32 halves = ptx::cvt_fp8_pair(bytes);
  const auto wide = [&](int shift) { return bit_cast<u32>(to_float(F16{static_cast<u16>(halves >> shift)})); };
  return std::is_same_v<T, F16> ? halves : ptx::prmt(wide(0), wide(16), 0x7632);
}

/// As bf16, from a byte in each half. 2^-127 is subnormal, and 255 gives infinity.
AW_DEVICE u32 e8m0_pair(u32 bytes) { return sm90::greatest_of_pairs(bytes << 7, 0x00400040U); }

struct ByteCodes {
  static constexpr int bits = 8;

  int t;
  u32 pairs[2][2][2];

  AW_DEVICE int lane_offset() const { return 2 * t; }

  /// `address(row, index)` is where 16 bytes of a row lie.
  template <class Address>
  AW_DEVICE void load(int chunk, Address address) {
    AW_UNROLL
    for (int i = 0; i < 8; ++i)
      pairs[i / 4][i % 2][i / 2 % 2] = sm90::load_at<u16>(address(i % 2, 2 * chunk + i / 4) + i / 2 % 2 * 8);
  }
};

/// The lane needs byte t of each word.
struct NibbleCodes {
  static constexpr int bits = 4;

  int t;
  Chunk rows[2];

  AW_DEVICE int lane_offset() const { return 0; }

  template <class Address>
  AW_DEVICE void load(int chunk, Address address) {
    AW_UNROLL
    for (int row = 0; row < 2; ++row) rows[row] = sm90::load_at<Chunk>(address(row, chunk));
  }
};

/// An unsigned byte, read as a half, is a multiple of the least subnormal. One FMA by the largest power of two then
/// takes off the zero, exactly.
template <class T>
struct SmallIntegers {
  static constexpr float unit = std::is_same_v<T, F16> ? 0x1p-9F : 0x1p-6F;
  static constexpr u32 factor = for_half<T>(0x78007800U, 0x7f007f00U);

  /// From an unsigned zero in each half.
  static AW_DEVICE u32 offset(u32 zeros) { return multiply_pair<T>(zeros, factor | 0x80008000U); }
};

template <class T, bool grouped>
struct Int8 : SmallIntegers<T> {
  using Codes = ByteCodes;
  static constexpr bool has_groups = grouped, is_fp4 = false;

  static AW_DEVICE u32 pair(const Codes& codes, int step, int row, int upper, ChunkScales scales) {
    const u32 bytes = ptx::prmt(codes.pairs[step][row][upper], 0, 0x4140) ^ 0x00800080U;
    if (!has_groups) return ptx::fma_pair<T>(bytes, Int8::factor, for_half<T>(0xb400b400U, 0xc000c000U));
    return multiply_pair<T>(ptx::fma_pair<T>(bytes, Int8::factor, ptx::both_halves(scales.second, row)),
                            ptx::both_halves(scales.first, row));
  }
};

template <class T>
struct Int4 : SmallIntegers<T> {
  using Codes = NibbleCodes;
  static constexpr bool has_groups = true, is_fp4 = false;

  /// The upper half's nibble stays where it is, and meets a factor that is 16 times smaller.
  static AW_DEVICE u32 pair(const Codes& codes, int step, int row, int upper, ChunkScales scales) {
    const u32 nibbles = ptx::prmt_signed(codes.rows[row].word[2 * step + upper], 0, codes.t * 0x1111) & 0x00f0000fU;
    const u32 values =
        ptx::fma_pair<T>(nibbles, for_half<T>(0x68007800U, 0x7d007f00U), ptx::both_halves(scales.second, row));
    return multiply_pair<T>(values, ptx::both_halves(scales.first, row));
  }
};

template <class T, bool grouped>
struct Fp8Weights {
  using Codes = ByteCodes;
  static constexpr float unit = 1;
  static constexpr bool has_groups = grouped, is_fp4 = false;

  static AW_DEVICE u32 pair(const Codes& codes, int step, int row, int upper, ChunkScales scales) {
    const u32 values = fp8_pair<T>(codes.pairs[step][row][upper]);
    return has_groups ? multiply_pair<T>(values, ptx::both_halves(scales.first, row)) : values;
  }
};

/// Two table look-ups, of which a nibble's sign turns one into 0, give 64 plus 8 times each of four values. Under a
/// fixed exponent that is a half, from which one FMA takes the scaled value. Scales have at most four significant bits,
/// so the FMA's constant term is exact, and so is its result. In bf16 that holds for all of e8m0's range.
template <class T>
struct Fp4 {
  using Codes = NibbleCodes;
  static constexpr float unit = std::is_same_v<T, F16> ? 0x1p-2F : 0x1p-5F;
  static constexpr bool has_groups = true, is_fp4 = true;

  // Unless ptxas thinks that they differ by lane, it makes them afresh for each look-up.
  u32 zero = simt::shuffle_xor(sm90::lane_here(), 1) / 32;
  u32 tables[2] = {zero + 0x4c484440U, zero + 0x30282010U}, ones = ~zero;

  AW_DEVICE u32 pair(const Codes& codes, int step, int row, int upper, ChunkScales scales) const {
    const u32* words = codes.rows[row].word + 2 * step;
    const u32 nibbles = ptx::prmt_signed(words[0], words[1], codes.t * 0x11 + 0x40);
    // The second table is backwards, for the complement. A multiplication makes that, since the look-ups fill the ALU.
    const u32 bytes = ptx::prmt_signed(tables[0], 0x70605850U, nibbles) +
                      ptx::prmt_signed(tables[1], 0x403c3834U, nibbles * ones + ones);
    // 32 + byte / 32 in f16, and 0.5 + byte / 256 in bf16.
    const u32 halves = ptx::prmt(for_half<T>(0x50, 0x3f), bytes, upper == 0 ? 0x0504 : 0x0706);
    const u32 scale = step == 0 ? scales.first : scales.second;
    const u32 offset = multiply_pair<T>(scale, for_half<T>(0xd040d040U, 0xbf40bf40U));
    return ptx::fma_pair<T>(halves, ptx::both_halves(scale, row), ptx::both_halves(offset, row));
  }
};

}  // namespace anywarp::gemm
