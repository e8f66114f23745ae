#pragma once

// Tokens and weights as floats. They go along K in *steps*, and each lane of a step lies in one group of scales.

#include "backends/cpu/elements.hpp"
#include "kernels/gemm/problem.hpp"

AW_BEGIN_ISA
namespace anywarp::cpu {
inline namespace AW_ISA {

/// How a row's codes are read. `scaled` and `zeroed` ones have scales, or zeros too, that apply before the sum over K.
enum class Codes { f16, bf16, int8, scaled_int8, zeroed_int8, fp8, int4, zeroed_int4, fp4 };

struct WeightRow {
  /// How far ahead they are brought into the L2.
  static constexpr int prefetched_bytes(int bits) { return bits == 4 ? 2048 : 3072; }

  const char* codes;
  const float *scales, *zeros;  // From the group of the first step on.

  /// Of the weights that follow those from `k` on, perhaps in later rows. The L1 gets them only at the last: rows a
  /// power of two apart share its sets, and would push each other and the token out.
  template <int bits>
  AW_INLINE void prefetch(i64 k) const {
    __builtin_prefetch(codes + k * bits / 8 + prefetched_bytes(bits), 0, 2);
    __builtin_prefetch(codes + k * bits / 8 + 512);
  }
};

template <Codes codes>
class Decoder {
 public:
  static constexpr int bits = codes <= Codes::bf16 ? 16 : codes <= Codes::fp8 ? 8 : 4;
  static constexpr bool is_scaled = codes > Codes::int8;
  static constexpr bool has_zeros = codes == Codes::zeroed_int8 || codes == Codes::zeroed_int4;
  /// Nibbles stay in their words: vector j has nibble j of each, and the tokens are put in that order.
  static constexpr int vectors = bits == 4 ? 8 : bits == 8 && lanes < 16 ? 4 : 2, step = vectors * lanes;

  /// A weight is its value times its lane's scale. Values are made when asked for, since they would fill the registers.
  struct Step {
    const char* bytes;
    Ints words;
    Floats zero, lane_scales;
    int live;
    const float* one_scale;

    /// Loaded only where it is used, so that the FMA broadcasts it. On its own that would take a shuffle's port.
    AW_INLINE Floats scale() const { return bits == 4 ? lane_scales : splat(*one_scale); }

    AW_INLINE Floats value(int j) const {
      const char* first = bytes + j * lanes * bits / 8;
      Floats own = codes == Codes::f16    ? load_f16(first)
                   : codes == Codes::bf16 ? load_bf16(first)
                   : codes == Codes::fp8  ? small_fp8_values(bytes + j / 2 * 2 * lanes, j % 2)
                   : bits == 8            ? as_floats(load_i8(first))
                   : codes == Codes::fp4  ? fp4_values(words, j)
                                          : biased_nibbles(words, j);
      if (has_zeros) own -= zero;
      if (codes == Codes::int4 && nibble_bias != -8) own -= nibble_bias + 8;
      return is_scaled ? without_dead(own, j) : own;
    }
    AW_INLINE Floats without_dead(Floats values, int j) const {
      return live >= step ? values : first_lanes(values, bits == 4 ? (live + 7 - j) / 8 : live - j * lanes);
    }
  };

  AW_INLINE explicit Decoder(const gemm::Weights& w)
      : shift_(w.group_shift), lane_groups_(32 / bits * lane_indices() >> shift_) {}

  /// `k` counts from the start of `row`. Only the last step may have fewer `live`. Its bytes are then copied to
  /// `spare`, and it gets zeros for the others.
  AW_INLINE Step decode(const WeightRow& row, int k, int live, Ints& spare) const {
    Step own{
        row.codes + k / (bits == 4 ? 2 : 1) * i64{bits == 16 ? 2 : 1}, {}, {}, {}, live, row.scales + (k >> shift_)};
    if (live < step) {
      spare = load_bytes(own.bytes, live * bits / 8);
      own.bytes = reinterpret_cast<const char*>(&spare);
    }
    if (bits == 4) own.words = load<Ints>(own.bytes);
    if (has_zeros) own.zero = of_lanes(row.zeros, k) + (bits == 4 ? nibble_bias : -0.0F);
    if (bits == 4) own.lane_scales = own.without_dead(of_lanes(row.scales, k), 0);
    return own;
  }

  /// Of a row's scales or zeros, those of the step at `k`.
  AW_INLINE Floats of_lanes(const float* groups, int k) const {
    return bits == 4 ? spread(groups + (k >> shift_), lane_groups_) : splat(groups[k >> shift_]);
  }

  /// The same for a vector of 8-bit codes, as they are stored.
  AW_INLINE Floats of_words(const float* groups, int k) const {
    return lanes > 8 ? spread(groups + (k >> shift_), lane_groups_) : splat(groups[k >> shift_]);
  }

  /// Elements [first, end) of a token, in whole steps.
  static void read_token(const gemm::Problem& p, DType dtype, int batch, int row, int first, int end, float* floats) {
    const Elements x(p.x.at(batch, row), dtype);
    for (int k = first; k < end; k += step, floats += step) {
      Floats own[vectors];
      AW_UNROLLED
      for (int j = 0; j < vectors; ++j)
        own[j] = k + j * lanes < end ? x.load(k + j * lanes, end - k - j * lanes) : Floats{};
      if constexpr (bits == 4) deinterleave(own);
      const bool has_scale = codes == Codes::fp8 && p.x_scale.data != nullptr;
      const float scale = has_scale ? PlainMemory::load<float>(p.x_scale.at(batch, row, k / gemm::scale_block)) : 1;
      AW_UNROLLED
      for (int j = 0; j < vectors; ++j) store(floats + j * lanes, own[j] * scale);
    }
  }

  /// `groups` of each of `rows` rows, side by side. Up to a vector past them is overwritten.
  static void read_scales(const gemm::Weights& w, int matrix, int row, int rows, int first_group, int groups,
                          float* scales, float* zeros) {
    const Groups own{matrix, row, rows, first_group, groups};
    if constexpr (has_zeros) read_groups<bits == 4 ? DType::u8 : DType::i8>(w.zero, 0, own, 1, zeros);
    const auto read = [&](auto type) AW_INLINED {
      read_groups<decltype(type)::value>(w.scale, w.scale_row_shift, own, scale_factor, scales);
    };
    if (!is_scaled) return;
    if (w.scale.data == nullptr) {
      for (int i = 0; i < rows * groups; i += lanes) store(scales + i, splat(scale_factor));
    } else if constexpr (codes == Codes::fp4) {
      with_type<DType::e8m0, DType::fp8>(w.scale_type, read);
    } else if constexpr (is_scaled) {
      with_type<DType::f32, DType::bf16, DType::f16>(w.scale_type, read);
    }
  }

 private:
  static constexpr float scale_factor = codes == Codes::fp8 ? 256 : 1;

  struct Groups {
    int matrix, row, rows, first, count;
  };

  template <DType dtype>
  static AW_INLINE void read_groups(const MatrixStack& all, int row_shift, const Groups& own, float factor,
                                    float* floats) {
    const bool is_one_run = row_shift == 0 && all.row_pitch == own.count * all.column_pitch;
    const int runs = is_one_run ? 1 : own.rows, count = is_one_run ? own.rows * own.count : own.count;
    for (int run = 0; run < runs; ++run, floats += count) {
      const auto read = [&](Elements from) AW_INLINED {
        const auto convert = [&](int i, int live) AW_INLINED {
          const Floats values = from.load(i, live);
          store(floats + i, dtype == DType::u8 ? minimum(values, splat(128)) : values * factor);
        };
        if (count < lanes) return convert(0, count);
        for (int i = 0; i < count - lanes; i += lanes) convert(i, lanes);
        convert(count - lanes, lanes);  // Overlapping is quicker than loading part of a vector.
      };
      const char* first = all.at(own.matrix, (own.row + run) >> row_shift, own.first);
      count == 1 || all.column_pitch == size_of(dtype) ? read({first, dtype}) : read({first, dtype, all.column_pitch});
    }
  }

  int shift_;
  Ints lane_groups_;
};

}  // namespace AW_ISA
}  // namespace anywarp::cpu
AW_END_ISA
