#pragma once

// One token against fp8 weights. A shift and a mask make a normal code its value over 2^120, which is quicker than
// converting it by way of f16. A row's block of 128 that holds a zero, a subnormal or NaN still goes that way.

#include "kernels/gemm/cpu/operands.hpp"
#if defined(AW_MAY_HAVE_BF16_DOTS)
#include "kernels/gemm/cpu/paired_fp8.hpp"
#endif

AW_BEGIN_ISA
namespace anywarp::cpu {
inline namespace AW_ISA {

/// It lives in scratch memory, so it has no constructor.
template <int most_k>
class Fp8Token {
  static constexpr int block = gemm::scale_block, vectors = block / lanes;

 public:
  /// `x` is from `read_token`.
  void prepare(const float* x, int k) {
    Ints out_of_range{};
    end_ = k / block * block;
#if defined(AW_MAY_HAVE_BF16_DOTS)
    is_paired_ = has_bf16_dots() && paired_.prepare(x, end_);
    if (is_paired_) return;
#endif
    for (int at = 0; at < end_; at += 4 * lanes) {
      Floats own[4];
      for (int j = 0; j < 4; ++j) own[j] = load(x + at + j * lanes);
      deinterleave(own);
      for (int j = 0; j < 4; ++j) {
        const Ints size = magnitude_bits(own[j]);
        out_of_range |= (size >= (127 + 128 - gain) << 23) | ((size > 0) & (size < (127 - gain) << 23));
        store(by_byte_ + at + j * lanes, own[j] * Floats(Ints{} + ((127 + gain) << 23)));
      }
    }
    if (any_set(out_of_range)) end_ = 0;
  }

  /// Takes the whole blocks, or none if the token is out of range, and returns where they end.
  template <int streams>
  AW_INLINE int add(const Decoder<Codes::fp8>& decoder, const WeightRow (&rows)[streams], const float* x,
                    Floats (&sums)[streams]) const {
#if defined(AW_MAY_HAVE_BF16_DOTS)
    if (is_paired_) {
      paired_.add(decoder, rows, end_, sums);
      return end_;
    }
#endif
    for (int at = 0; at < end_; at += block) {
      AW_UNROLLED
      for (int s = 0; s < streams; ++s) {
        rows[s].template prefetch<8>(at);
        rows[s].template prefetch<8>(at + 64);
        const char* codes = rows[s].codes + at;
        const Floats sum = __builtin_expect(are_normal(codes), 1) != 0 ? normal_product(codes, by_byte_ + at)
                                                                       : any_product(codes, x + at);
        sums[s] += sum * decoder.of_lanes(rows[s].scales, at);
      }
    }
    return end_;
  }

 private:
  /// The token is multiplied by 2^gain, which leaves the codes' values over 256, as f16's are. Its elements must then
  /// be finite, and 0 or at least 1, so that no product is subnormal.
  static constexpr int gain = 120 - 8;

  /// Adding 1 takes NaN to 0, just under the zero and the subnormals.
  static AW_INLINE bool are_normal(const char* codes) {
    Bytes least{};
    AW_UNROLLED
    for (int i = 0; i < block; i += vector_bytes) {
      const Bytes own = (load<Bytes>(codes + i) + 1) & 0x7f;
      least = i == 0 ? own : own < least ? own : least;
    }
    return !any_byte_below(Ints(least), 9);
  }

  /// Both give the product over 256.
  static AW_INLINE Floats normal_product(const char* codes, const float* x) {
    return product(x,
                   [&](int j) AW_INLINED { return tiny_fp8_values(load<Ints>(codes + j / 4 * vector_bytes), j % 4); });
  }
  static AW_INLINE Floats any_product(const char* codes, const float* x) {
    return product(x, [&](int j) AW_INLINED { return small_fp8_values(codes + j / 2 * 2 * lanes, j % 2); });
  }

  template <class Values>
  static AW_INLINE Floats product(const float* x, Values values) {
    // Or the compiler would keep the token's vectors for the next streams, and spill.
    asm volatile("" : "+r"(x));
    constexpr int chains = lanes == 16 ? 1 : 4;
    Floats sums[chains];
    AW_UNROLLED
    for (int j = 0; j < vectors; ++j) {
      const Floats own = values(j) * load(x + j * lanes);
      sums[j % chains] = j < chains ? own : sums[j % chains] + own;
      keep_in_order(sums[j % chains]);
    }
    if constexpr (chains == 4) return (sums[0] + sums[1]) + (sums[2] + sums[3]);
    return sums[0];
  }

  alignas(64) float by_byte_[most_k];  // Vector j of each four meets byte j of the weights' words.
  int end_;
#if defined(AW_MAY_HAVE_BF16_DOTS)
  PairedFp8Token<most_k> paired_;
  bool is_paired_;
#endif
};

}  // namespace AW_ISA
}  // namespace anywarp::cpu
AW_END_ISA
