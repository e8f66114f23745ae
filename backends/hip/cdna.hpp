#pragma once

// Primitives that gfx90a and gfx942 share: MFMA and DPP. docs/architecture.md has the interface.

#include <type_traits>

#include <isa/gcn.hpp>  // Quotes would find the one beside this file before the emulator's.
#include "backends/tile/packed_operand.hpp"
#include "backends/tile/register_copies.hpp"

namespace anywarp::tile {

inline constexpr int lanes = 64;
AW_DEVICE u32 row_swizzle(u32 row) { return row; }

template <class T>
using Unit = T;

template <int count>
using Copies = RegisterCopies<count>;

template <int mask>
AW_DEVICE u32 exchange_xor(u32 value) {
  constexpr int quad_xor_1 = 0xb1, quad_xor_2 = 0x4e, quad_xor_3 = 0x1b, mirror_8 = 0x141, rotate_8 = 0x128;
  if constexpr (mask == 1) return gcn::dpp<quad_xor_1>(value);
  if constexpr (mask == 2) return gcn::dpp<quad_xor_2>(value);
  if constexpr (mask == 4) return gcn::dpp<quad_xor_3>(gcn::dpp<mirror_8>(value));
  if constexpr (mask == 8) return gcn::dpp<rotate_8>(value);
  if constexpr (mask == 16) return gcn::ds_swizzle_xor<16>(value);
  return simt::shuffle_xor(value, mask);
}

/// Signed bytes `2 * pair` and `2 * pair + 1` of a word as two halves.
template <class T>
AW_DEVICE u32 int8_pair(u32 word, int pair) {
  if constexpr (std::is_same_v<T, F16>) {
    // 0x64bb is 1024 + bb, and bb is the value plus 128.
    return gcn::pk_add_f16(gcn::perm(0x64U, word ^ 0x80808080U, pair == 0 ? 0x04010400U : 0x04030402U), 0xe480e480U);
  } else {
    // There is no packed bf16 arithmetic, but a byte converts in one instruction, and exactly fits a float's top half.
    const auto low = static_cast<float>(static_cast<std::int8_t>(word >> (16 * pair)));
    const auto high = static_cast<float>(static_cast<std::int8_t>(word >> (16 * pair + 8)));
    return gcn::perm(bit_cast<u32>(high), bit_cast<u32>(low), 0x07060302U);
  }
}

template <class T>
AW_DEVICE Operand<T> operand_from_int8(u32 low, u32 high) {
  return {{int8_pair<T>(low, 0), int8_pair<T>(low, 1), int8_pair<T>(high, 0), int8_pair<T>(high, 1)}};
}

template <class T>
using CodeHalf = F16;

AW_DEVICE u32 pick_bytes(u32 low, u32 high, u32 selector) {
  const u32 spread = (selector | selector << 8) & 0x00ff00ffU;
  return gcn::perm(high, low, (spread | spread << 4) & 0x0f0f0f0fU);
}
AW_DEVICE u32 both_halves(u32 pair, int half) { return pick_bytes(pair, 0, half == 0 ? 0x1010 : 0x3232); }

template <class T, bool scales>
AW_DEVICE Operand<T> operand_from_codes(const Chunk& pairs, u32 lift, u32 bias, u32 scale) {
  Operand<T> operand;
  AW_UNROLL
  for (int w = 0; w < 4; ++w) {
    u32 values = gcn::pk_fma_f16(pairs.word[w], lift, bias);
    if (scales) values = gcn::pk_mul_f16(values, scale);
    // bf16's values are exact as f16 too, and each fits a float's top half.
    const auto widened = [&](int i) { return bit_cast<u32>(element<F16>({{values}}, i)); };
    operand.word[w] = std::is_same_v<T, F16> ? values : gcn::perm(widened(1), widened(0), 0x07060302U);
  }
  return operand;
}

/// The instruction gets b first, so it computes the transposed product. A lane then accumulates the same row that
/// it holds of a, and an accumulator becomes the next product's operand without leaving its lane.
struct Atom {
  static constexpr int rows = 16, cols = 16, k_groups = 4;
  static constexpr int a_rows = 1, values = 4, c_rows = 1;
  static constexpr int row_lanes = 0b110000, partial_lanes = 0;
  static constexpr bool has_matrix_loads = false;

  static AW_DEVICE int a_row(int lane, int /*index*/) { return lane & 15; }
  static AW_DEVICE int b_row(int lane) { return lane & 15; }
  static AW_DEVICE int k_group(int lane) { return lane >> 4; }
  static AW_DEVICE constexpr int c_slot(int /*value*/) { return 0; }
  static AW_DEVICE int c_row(int lane, int /*slot*/) { return lane & 15; }
  static AW_DEVICE int c_col(int lane, int value) { return 4 * (lane >> 4) + value; }
  /// A lane carries four columns of each of two atoms, and they meet eight successive values of k.
  static AW_SHARED_CODE constexpr int carried_key(int column) {
    return (column & ~28) | (column & 12) << 1 | (column & 16) >> 2;
  }

  template <class T>
  static AW_DEVICE void multiply(float (&c)[values], const Operand<T> (&a)[a_rows], const Operand<T>& b) {
    AW_UNROLL
    for (int w = 0; w < 2 * static_cast<int>(sizeof(T)); w += 2) {
      gcn::mfma<T>(c, {b.word[w], b.word[w + 1]}, {a[0].word[w], a[0].word[w + 1]});
    }
  }

  template <class T>
  static AW_DEVICE void carry(int /*lane*/, const float (*c)[values], Operand<T> (&a)[a_rows]) {
    AW_UNROLL
    for (int w = 0; w < 4; ++w) {
      const float* pair = c[w / 2] + 2 * (w % 2);
      a[0].word[w] = narrow_pair<T>(pair[0], pair[1]);
    }
  }
};

using StreamAtom = Atom;

}  // namespace anywarp::tile
