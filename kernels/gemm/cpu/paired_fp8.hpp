#pragma once

// One token of bf16 against fp8 weights, in bf16 dot products. It takes half the instructions of normal_fp8.hpp's way,
// and the same time for any codes.

#include "backends/cpu/avx512/bf16_dots.hpp"
#include "kernels/gemm/cpu/operands.hpp"

AW_BEGIN_BF16_DOTS
namespace anywarp::cpu {
inline namespace avx512 {

/// It lives in scratch memory, so it has no constructor. Its functions need `has_bf16_dots`.
template <int most_k>
class PairedFp8Token {
  static constexpr int block = gemm::scale_block;

 public:
  /// Of `end` elements from `read_token`. Returns whether they are bf16s, and too large for a sum to be subnormal.
  __attribute__((noinline)) bool prepare(const float* x, int end) {
    static const Fp8Bytes table;
    table_ = &table;
    Ints is_unfit{};
    for (int at = 0; at < end; at += 64) {
      const auto pairs = [&](int first) AW_INLINED {
        Floats own[2] = {load(x + first), load(x + first + lanes)};
        for (const Floats values : own) {
          const Ints size = magnitude_bits(values);
          is_unfit |= ((size & 0xffff) != 0) | ((size > 0) & (size < (127 - 90) << 23));
        }
        deinterleave(own);
        return __m512i(shift_right(Ints(own[0]), 16) | Ints(own[1]));
      };
      const __m512i first = pairs(at), second = pairs(at + 32);
      pairs_[at / 32] = Ints(_mm512_shuffle_i32x4(first, second, 0x88));
      pairs_[at / 32 + 1] = Ints(_mm512_shuffle_i32x4(first, second, 0xdd));
    }
    return !any_set(is_unfit);
  }

  template <int streams>
  __attribute__((noinline)) void add(const Decoder<Codes::fp8>& decoder, const WeightRow (&rows)[streams], int end,
                                     Floats (&sums)[streams]) const {
    const Fp8Bytes table = *table_;
    Floats own[streams] = {};
    for (int at = 0; at < end; at += block) {
      AW_UNROLLED
      for (int s = 0; s < streams; ++s) {
        Floats sum{};
        AW_UNROLLED
        for (int k = at; k < at + block; k += 64) {
          rows[s].template prefetch<8>(k);
          sum = add_fp8_dots(sum, table, load<Ints>(rows[s].codes + k), pairs_ + (k >> 5));
        }
        own[s] += sum * decoder.of_lanes(rows[s].scales, at);
      }
    }
    for (int s = 0; s < streams; ++s) sums[s] += own[s];
  }

 private:
  Ints pairs_[most_k / 32];
  const Fp8Bytes* table_;
};

}  // namespace avx512
}  // namespace anywarp::cpu
AW_END_ISA
