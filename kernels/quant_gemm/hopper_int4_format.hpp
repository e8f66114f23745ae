#pragma once

// How a lane turns its two rows of 4-bit weights into wgmma's A operand, and finds their scales and zeros.

#include "backends/tile/global.hpp"
#include "backends/tile/warp.hpp"
#include "isa/sm90.hpp"
#include "kernels/quant_gemm/groups.hpp"

namespace anywarp::quant_gemm {

/// A pair of halves whose last bits count ones: 1024 in f16, and 128 in bf16.
template <class T>
inline constexpr u32 counting_pair = std::is_same_v<T, F16> ? 0x64006400U : 0x43004300U;

/// Less their zero, exactly: the low nibble of each half of `nibbles`.
template <class T>
AW_DEVICE u32 int4_pair(u32 nibbles, u32 offset) {
  constexpr u32 ones = std::is_same_v<T, F16> ? 0x3c003c00U : 0x3f803f80U;
  return ptx::fma_pair<T>(ptx::select_bits(0x000f000fU, nibbles, counting_pair<T>), ones, offset);
}

/// The offset of `int4_pair`, for a zero in each half of `zeros`.
template <class T>
AW_DEVICE u32 int4_offset(u32 zeros) {
  return (counting_pair<T> | 0x80008000U) + zeros;
}

/// One group of a lane's two rows.
template <class T>
struct Int4Group {
  float scale[2];
  u32 offset[2];

  /// The operands of two MMAs, from 32 weights of each row. The tokens are in their own order, so of each 16 weights a
  /// lane needs 2t, 2t + 1, 2t + 8 and 2t + 9, with t its place among four: byte t of each word.
  AW_DEVICE void dequantise(u32 (&operands)[2][4], const Chunk& first, const Chunk& second) const {
    const u32 own_byte = 0x4440U + tile::lane_index() % 4;
    AW_UNROLL
    for (int i = 0; i < 8; ++i) {
      const u32 byte = ptx::prmt(i % 2 == 0 ? +first.word[i / 2] : +second.word[i / 2], 0, own_byte);
      operands[i / 4][i % 4] = int4_pair<T>(byte * 0x1001U, offset[i % 2]);
    }
    sm90::pin(operands[0]);
    sm90::pin(operands[1]);
  }
};

/// The groups of rows n and n + 1, one for each `span` of K. The four lanes that share those rows each load one of the
/// next four, well ahead of their use, so any strides will do and no shared memory is needed.
template <class T, int span>
class Int4Scales {
 public:
  AW_DEVICE Int4Scales(const GroupedProblem& p, int n, int first_k)
      : p_(p),
        scales_of_row_(p.scales.at(0, lesser(n, p.n() - 1))),
        zeros_of_row_(p.zeros.data != nullptr ? p.zeros.at(0, lesser(n, p.n() - 1)) : nullptr),
        has_second_row_(n + 1 < p.n()),
        k_(first_k + tile::lane_index() % 4 * span) {
    fetch();
  }

  AW_DEVICE Int4Group<T> next() {
    if (turn_ == 0) {
      AW_UNROLL
      for (int row = 0; row < 2; ++row) scales_[row] = p_.scale.widened<T>(fetched_scales_[row]);
      offsets_ = int4_offset<T>(lesser(fetched_zeros_[0], 128U) | lesser(fetched_zeros_[1], 128U) << 16);
      fetch();
    }
    const int lane = (tile::lane_index() & ~3) + turn_;
    turn_ = (turn_ + 1) % 4;
    const u32 offsets = simt::shuffle(offsets_, lane);
    const auto scale = [&](int row) { return bit_cast<float>(simt::shuffle(bit_cast<u32>(scales_[row]), lane)); };
    return {{scale(0), scale(1)}, {ptx::prmt(offsets, 0, 0x1010), ptx::prmt(offsets, 0, 0x3232)}};
  }

 private:
  /// Groups past K repeat the last, and meet only zeros.
  AW_DEVICE void fetch() {
    using Memory = tile::GlobalMemory;
    const int group = lesser(k_, p_.k - 1) >> p_.group_shift;
    AW_UNROLL
    for (int row = 0; row < 2; ++row) {
      const auto address = [&](const MatrixStack& all, const char* first) {
        return first + group * all.column_pitch + (row == 1 && has_second_row_ ? +all.row_pitch : 0);
      };
      const char* scale = address(p_.scales, scales_of_row_);
      fetched_scales_[row] = p_.scale.dtype == DType::f32 ? Memory::load<u32>(scale) : Memory::load<u16>(scale);
      fetched_zeros_[row] = p_.zeros.data != nullptr ? Memory::load<u8>(address(p_.zeros, zeros_of_row_)) : 8;
    }
    k_ += 4 * span;
  }

  const GroupedProblem& p_;
  const char* scales_of_row_;
  const char* zeros_of_row_;
  bool has_second_row_;
  int k_;
  int turn_ = 0;
  float scales_[2] = {};
  u32 offsets_ = 0;
  u32 fetched_scales_[2] = {}, fetched_zeros_[2] = {};
};

}  // namespace anywarp::quant_gemm
