#pragma once

// One token against int8 weights with no zero points, in 16-bit dot products. Nothing of the token is rounded: the four
// elements that a lane meets share a power of two, and each is one short times that, or two. Most of bf16's need only
// one.

#include "kernels/gemm/cpu/operands.hpp"

AW_BEGIN_ISA
namespace anywarp::cpu {
inline namespace AW_ISA {

/// It lives in scratch memory, so it has no constructor.
template <int most_k>
class ShortToken {
 public:
  /// `x` is from `read_token`.
  void prepare(const float* x, int k) {
    end_ = k / span * span;
    for (int at = 0; at < end_; at += vector_bytes) {
      if (!split(x + at, at / vector_bytes)) end_ = 0;
    }
  }

  /// Takes the whole cache lines, or none if two shorts cannot hold the token, and returns where they end.
  template <Codes codes, int streams>
  AW_INLINE int add(const Decoder<codes>& decoder, const WeightRow (&rows)[streams], const float* /*x*/,
                    Floats (&sums)[streams]) const {
    for (int at = 0, index = 0; at < end_; at += vector_bytes, ++index) {
      const Step& x = steps_[index];
      Floats products[streams];
      AW_UNROLLED
      for (int s = 0; s < streams; ++s) {
        if (at % span == 0) rows[s].template prefetch<8>(at);
        products[s] = as_floats(dot_shorts(load<Ints>(rows[s].codes + at), x.high));
      }
      if (has_low_[index]) {
        AW_UNROLLED
        for (int s = 0; s < streams; ++s)
          products[s] += as_floats(dot_shorts(load<Ints>(rows[s].codes + at), low_[index])) * 0x1p-15F;
      }
      AW_UNROLLED
      for (int s = 0; s < streams; ++s) {
        const Floats own = products[s] * x.unit;
        sums[s] += Decoder<codes>::is_scaled ? own * decoder.of_words(rows[s].scales, at) : own;
      }
    }
    return end_;
  }

 private:
  static constexpr int span = 64, most_steps = most_k / vector_bytes;

  struct Step {
    Ints high[2];
    Floats unit;
  };

  static AW_INLINE Ints pair(const Ints (&all)[4], int j) { return (all[j] & 0xffff) | shift_left(all[j + 2], 16); }

  AW_INLINE bool split(const float* x, int index) {
    Floats own[4];
    Ints largest{};
    AW_UNROLLED
    for (int j = 0; j < 4; ++j) own[j] = load(x + j * lanes);
    deinterleave(own);
    AW_UNROLLED
    for (const Floats values : own) largest = maximum(largest, magnitude_bits(values));
    if (any_set(largest > (127 + 100) << 23)) return false;  // NaN and infinity leave here too.
    const Ints exponents = maximum(largest >> 23, Ints{} + (127 - 90));
    const auto unit = Floats((exponents - 14) << 23), inverse = Floats((254 + 14 - exponents) << 23);
    Ints high[4], low[4], is_inexact{};
    AW_UNROLLED
    for (int j = 0; j < 4; ++j) {
      high[j] = __builtin_convertvector(own[j] * inverse, Ints);
      own[j] -= as_floats(high[j]) * unit;
      is_inexact |= magnitude_bits(own[j]);
    }
    steps_[index] = {{pair(high, 0), pair(high, 1)}, unit};
    has_low_[index] = any_set(is_inexact != 0);
    if (!has_low_[index]) return true;
    is_inexact = Ints{};
    AW_UNROLLED
    for (int j = 0; j < 4; ++j) {
      low[j] = __builtin_convertvector(own[j] * inverse * 0x1p15F, Ints);
      is_inexact |= as_floats(low[j]) * 0x1p-15F * unit != own[j];
    }
    for (int j = 0; j < 2; ++j) low_[index][j] = pair(low, j);
    return !any_set(is_inexact);
  }

  Step steps_[most_steps];
  Ints low_[most_steps][2];
  bool has_low_[most_steps];
  int end_;
};

}  // namespace AW_ISA
}  // namespace anywarp::cpu
AW_END_ISA
