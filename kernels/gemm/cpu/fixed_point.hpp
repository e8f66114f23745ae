#pragma once

// One token against 4-bit weights, in integer dot products. Nothing of the token is rounded: the eight elements that a
// lane of a step meets share a power of two, and each is two or three signed bytes, its *limbs*, times that. A step
// with an element that three cannot hold exactly is *unfit*, and is left to the floats.

#include "kernels/gemm/cpu/operands.hpp"

AW_BEGIN_ISA
namespace anywarp::cpu {
inline namespace AW_ISA {

/// It lives in scratch memory, so it has no constructor.
template <Codes codes, int most_k>
class FixedPointToken {
  using Rows = Decoder<codes>;
  static constexpr int step = Rows::step;

 public:
  /// `x` is from `read_token`. Only whole steps are taken.
  void prepare(const float* x, int k) {
    narrow_.count = wide_.count = unfit_count_ = 0;
    for (int at = 0; at + step <= k; at += step) {
      if (!split(x + at, at)) unfit_[unfit_count_++] = at;
    }
  }

  AW_INLINE int unfit_steps() const { return unfit_count_; }
  /// Its first k.
  AW_INLINE int unfit_step(int index) const { return unfit_[index]; }

  /// All but the unfit steps.
  template <int streams>
  AW_INLINE void add(const Rows& decoder, const WeightRow (&rows)[streams], Floats (&sums)[streams]) const {
    // The first list skips the second's steps, so the prefetches keep their own pace, and lead by that much more.
    const int lead = narrow_.count > 0 ? wide_.count : 0;
    add(narrow_, lead, decoder, rows, sums);
    add(wide_, lead + narrow_.count, decoder, rows, sums);
  }

 private:
  /// A weight is (its unsigned byte − offset) · weight_unit. Zeros take the offset's place.
  static constexpr float offset = codes == Codes::fp4 ? 12 : 8, weight_unit = codes == Codes::fp4 ? 0.5 : 1;
  static constexpr u8 fp4_bytes[16] = {12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0};

  /// The first two limbs are summed together, and the third apart. Each such *part* is then under 2^23, so it and its
  /// offset are exact as floats, and a weight of 0 adds nothing however large its element.
  template <int limbs>
  struct Steps {
    struct Step {
      Ints bytes[limbs][2];  // Highest first. Those that meet the low nibbles, then the high ones.
      Floats units[limbs - 1];
      Floats totals[limbs - 1];  // Of the lane's elements, times the offset unless there are zeros.
    } steps[most_k / step];
    int first_k[most_k / step];
    int count;
  };

  AW_INLINE bool split(const float* x, int at) {
    Ints largest{};
    AW_UNROLLED
    for (int j = 0; j < 8; ++j) largest = maximum(largest, magnitude_bits(load(x + j * lanes)));
    // The offset's share could overflow where the product does not. NaN and infinity leave here too.
    if (any_set(largest > (127 + 100) << 23)) return false;
    // Signed limbs reach only 127.5 · 2^16, so the top 128th of a binade counts as the next.
    const Ints exponents = maximum((largest + 0x10000) >> 23, Ints{} + (127 - 100));
    const auto unit = Floats((exponents - 22) << 23), inverse = Floats((254 + 22 - exponents) << 23);
    Ints digits[8], is_inexact{}, any_bits{}, total{}, low_total{};
    AW_UNROLLED
    for (int j = 0; j < 8; ++j) {
      const Floats own = load(x + j * lanes);
      const Ints whole = __builtin_convertvector(own * inverse, Ints);
      is_inexact |= as_floats(whole) * unit != own;
      any_bits |= whole;
      digits[j] = (whole + 0x8080) ^ 0x8080;  // A negative limb borrows from the one above.
      total += whole;
      low_total += shift_left(whole, 24) >> 24;
    }
    if (any_set(is_inexact)) return false;
    const Ints totals[] = {total - low_total, low_total};
    any_set((any_bits & 0xff) != 0) ? append(wide_, at, digits, totals, unit * weight_unit)
                                    : append(narrow_, at, digits, totals, unit * weight_unit);
    return true;
  }

  template <int limbs>
  static AW_INLINE void append(Steps<limbs>& list, int at, const Ints (&digits)[8], const Ints (&totals)[2],
                               Floats unit) {
    auto& own = list.steps[list.count];
    list.first_k[list.count++] = at;
    AW_UNROLLED
    for (int i = 0; i < 2 * limbs; ++i) {
      Ints bytes{};
      AW_UNROLLED
      for (int byte = 0; byte < 4; ++byte)
        bytes |= shift_left(digits[2 * byte + i % 2] >> (16 - i / 2 * 8) & 0xff, 8 * byte);
      own.bytes[i / 2][i % 2] = bytes;
    }
    for (int part = 0; part < limbs - 1; ++part) {
      own.units[part] = part == 0 ? unit * 256 : unit;
      own.totals[part] = as_floats(totals[part]) * unit * (Rows::has_zeros ? 1 : offset);
    }
  }

  template <int limbs, int streams>
  static AW_INLINE void add(const Steps<limbs>& list, int first_prefetched, const Rows& decoder,
                            const WeightRow (&rows)[streams], Floats (&sums)[streams]) {
    for (int index = 0; index < list.count; ++index) {
      const auto& x = list.steps[index];
      const int k = list.first_k[index];
      // A stage for all streams before the next stage: one stream's chain is too long for the processor to look past.
      Ints parts[streams][limbs - 1];
      AW_UNROLLED
      for (int s = 0; s < streams; ++s) {
        rows[s].template prefetch<4>((first_prefetched + index) * i64{step});
        const auto words = load<Ints>(rows[s].codes + (k >> 1));
        Ints w[2] = {words & 0x0f0f0f0f, words >> 4 & 0x0f0f0f0f};
        if (codes == Codes::fp4) {
          for (Ints& own : w) own = look_up(fp4_bytes, own);
        }
        parts[s][0] = dot_bytes(w, x.bytes[0], 256) + dot_bytes(w, x.bytes[1], 1);
        if constexpr (limbs == 3) parts[s][1] = dot_bytes(w, x.bytes[2], 1);
        for (Ints& own : parts[s]) keep_in_order(own);
      }
      Floats products[streams];
      AW_UNROLLED
      for (int s = 0; s < streams; ++s) {
        const Floats zero = Rows::has_zeros ? decoder.of_lanes(rows[s].zeros, k) : splat(1);
        products[s] = as_floats(parts[s][0]) * x.units[0] - zero * x.totals[0];
        if constexpr (limbs == 3) products[s] += as_floats(parts[s][1]) * x.units[1] - zero * x.totals[1];
        keep_in_order(products[s]);
      }
      AW_UNROLLED
      for (int s = 0; s < streams; ++s) sums[s] += products[s] * decoder.of_lanes(rows[s].scales, k);
    }
  }

  Steps<2> narrow_;
  Steps<3> wide_;
  int unfit_[most_k / step];
  int unfit_count_;
};

}  // namespace AW_ISA
}  // namespace anywarp::cpu
AW_END_ISA
