#pragma once

// The decoding kernel's 4-bit formats. Its tokens are reordered to suit the weights, so a lane dequantises a whole
// word: nibbles i and i + 4 make pair i.
//
// A format is made from the stored scales and zeros of a lane's two rows, over 256 of K. `pair(word, i, slice, row)`
// gives two weights as halves. The accumulators of each `together` slices of 32 are then multiplied by `scales`, in
// f32, if the format `scales_after`. All that is `unit` times the product.

#include "backends/tile/warp.hpp"
#include "kernels/gemm/format.hpp"
#include "kernels/gemm/sm90/formats.hpp"

namespace anywarp::gemm {

/// `count` elements from shared memory.
template <class Element, int count>
struct alignas(lesser<int>(sizeof(Element) * count, 16)) StoredRun {
  u32 word[sizeof(Element) * count / 4];

  /// The `index`th run of a row.
  static AW_DEVICE StoredRun at(int row, int index) {
    return simt::load_shared<StoredRun>(row + index * int{sizeof(StoredRun)});
  }
};

/// Offsets in shared memory.
struct StoredRows {
  int scales[2], zeros[2];
  int span;
};

template <class T, int groups>
struct Int4Span : SmallIntegers<T> {
  static constexpr int together = 8 / groups;
  static constexpr bool scales_after = true;

  float scales[2][groups];
  u32 offsets[2][(groups + 1) / 2];

  AW_DEVICE Int4Span(const Weights& w, const StoredRows& stored) {
    const auto convert = [&](auto type) {
      using Scale = decltype(type);
      AW_UNROLL
      for (int row = 0; row < 2; ++row) {
        const auto run = StoredRun<Scale, groups>::at(stored.scales[row], stored.span);
        AW_UNROLL
        for (int i = 0; i < groups; ++i) {
          if constexpr (sizeof(Scale) == 4) {
            scales[row][i] = bit_cast<float>(run.word[i]);
          } else {
            scales[row][i] = to_float(Scale{static_cast<u16>(run.word[i / 2] >> i % 2 * 16)});
          }
        }
      }
    };
    w.scale_type == DType::f32 ? convert(float{}) : convert(T{});
    AW_UNROLL
    for (int i = 0; i < groups; ++i) offsets[i % 2][i / 2] = SmallIntegers<T>::offset(0x00080008U);
    if (w.zero.data == nullptr) return;
    AW_UNROLL
    for (int i = 0; i < groups; ++i) {
      const u32 two = simt::load_shared<u16>(stored.zeros[i % 2] + stored.span * groups + i / 2 * 2);
      offsets[i % 2][i / 2] = SmallIntegers<T>::offset(sm90::least_of_pairs(ptx::prmt(two, 0, 0x4140), 0x00800080U));
    }
  }

  /// Odd nibbles stay where they are, and meet a factor that is 16 times smaller.
  AW_DEVICE u32 pair(u32 word, int i, int slice, int row) const {
    const int group = slice / together;
    return ptx::fma_pair<T>(word >> i / 2 * 8 & 0x000f000fU << i % 2 * 4,
                            i % 2 == 0 ? SmallIntegers<T>::factor : for_half<T>(0x68006800U, 0x7d007d00U),
                            ptx::both_halves(offsets[row][group / 2], group % 2));
  }
};

/// A code's bits go to a half's sign and to where its exponent meets its fraction. That is 2^-14 times the value in
/// f16, and 2^-126 times it in bf16.
template <class T>
AW_DEVICE u32 fp4_as_halves(u32 word, int i) {
  if constexpr (std::is_same_v<T, F16>) {
    const u32 bytes = i % 2 == 0 ? ptx::select_bits(0x80808080U, word << 4, word << 1)
                                 : ptx::select_bits(0x80808080U, word, word >> 3);
    return (i < 2 ? bytes << 8 : bytes) & 0x8e008e00U;
  } else {
    // The multiplication makes two copies of each code.
    return (word >> i / 2 * 8 & 0x000f000fU << i % 2 * 4) * (0x1040U >> i % 2 * 4) & 0x81c081c0U;
  }
}

template <class T>
struct Mxfp4Span {
  static constexpr int together = 1;
  static constexpr bool scales_after = true;
  static constexpr float unit = std::is_same_v<T, F16> ? 0x1p-14F : 1;

  float scales[2][8];

  AW_DEVICE Mxfp4Span(const Weights& /*w*/, const StoredRows& stored) {
    AW_UNROLL
    for (int row = 0; row < 2; ++row) {
      const auto run = StoredRun<E8m0, 8>::at(stored.scales[row], stored.span);
      AW_UNROLL
      for (int i = 0; i < 8; i += 2) {
        const u32 powers = e8m0_pair(ptx::prmt(run.word[i / 4], 0, 0x4140 + i % 4 * 0x0101));
        const u32 two = ptx::fma_pair<BF16>(powers, 0, powers);  // Infinity becomes NaN.
        scales[row][i] = bit_cast<float>(two << 16);
        scales[row][i + 1] = bit_cast<float>(two & 0xffff0000U);
      }
    }
  }

  AW_DEVICE u32 pair(u32 word, int i, int /*slice*/, int /*row*/) const {
    const u32 halves = fp4_as_halves<T>(word, i);
    return std::is_same_v<T, F16> ? halves : multiply_pair<T>(halves, 0x7e807e80U);
  }
};

/// bf16's codes need a multiplication in any case, and scales from 2^-63 to 1 fit into it.
struct SmallMxfp4Span {
  static constexpr int together = 8;
  static constexpr bool scales_after = false;

  u32 own[2][4];

  /// By a whole warp.
  static AW_DEVICE bool takes(const StoredRows& stored) {
    u32 differing = 0;
    AW_UNROLL
    for (const int row : stored.scales) {
      const auto run = StoredRun<E8m0, 8>::at(row, stored.span);
      differing |= (run.word[0] ^ 0x40404040U) | (run.word[1] ^ 0x40404040U);
    }
    return !simt::any_lane((differing & 0xc0c0c0c0U) != 0);
  }

  AW_DEVICE SmallMxfp4Span(const Weights& /*w*/, const StoredRows& stored) {
    AW_UNROLL
    for (int row = 0; row < 2; ++row) {
      const auto run = StoredRun<E8m0, 8>::at(stored.scales[row], stored.span);
      AW_UNROLL
      for (int i = 0; i < 4; ++i)
        own[row][i] = (ptx::prmt(run.word[i / 2], 0, 0x4140 + i % 2 * 0x0202) + 0x007e007eU) << 7;
    }
  }

  AW_DEVICE u32 pair(u32 word, int i, int slice, int row) const {
    return multiply_pair<BF16>(fp4_as_halves<BF16>(word, i), ptx::both_halves(own[row][slice / 2], slice % 2));
  }
};

/// A scaled weight has at most six significant bits, so it is exact.
template <class T>
struct Nvfp4Span {
  static constexpr int together = 8;
  static constexpr bool scales_after = false;
  static constexpr float unit = 0x1p-8F;

  u32 own[2][4];  // Of the group in each slice that the lane's word is in.

  AW_DEVICE Nvfp4Span(const Weights& /*w*/, const StoredRows& stored) {
    const u32 selector = (tile::lane_index() & 2) == 0 ? 0x20 : 0x31;
    AW_UNROLL
    for (int row = 0; row < 2; ++row) {
      const auto run = StoredRun<Fp8, 16>::at(stored.scales[row], stored.span);
      AW_UNROLL
      for (int i = 0; i < 4; ++i) {
        own[row][i] = multiply_pair<T>(fp8_pair<T>(ptx::prmt_signed(run.word[i], 0, selector)),
                                       for_half<T>(0x54005400U, 0x7a807a80U));
      }
    }
  }

  AW_DEVICE u32 pair(u32 word, int i, int slice, int row) const {
    return multiply_pair<T>(fp4_as_halves<T>(word, i), ptx::both_halves(own[row][slice / 2], slice % 2));
  }
};

}  // namespace anywarp::gemm
