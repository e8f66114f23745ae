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
  const char* codes;
  const float *scales, *zeros;  // From the group of the first step on.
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
    Floats zero, scale;
    int live;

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
      : shift_(w.group_shift), lane_groups_(8 * lane_indices() >> shift_) {}

  /// `k` counts from the start of `row`. Only the last step may have fewer `live`. Its bytes are then copied to
  /// `spare`, and it gets zeros for the others.
  AW_INLINE Step decode(const WeightRow& row, int k, int live, Ints& spare) const {
    Step own{row.codes + k / (bits == 4 ? 2 : 1) * i64{bits == 16 ? 2 : 1}, {}, {}, {}, live};
    if (live < step) {
      spare = load_bytes(own.bytes, live * bits / 8);
      own.bytes = reinterpret_cast<const char*>(&spare);
    }
    if (bits == 4) own.words = load<Ints>(own.bytes);
    if (has_zeros) own.zero = of_lanes(row.zeros + (k >> shift_));
    if (is_scaled) own.scale = of_lanes(row.scales + (k >> shift_));
    if (bits == 4) own.scale = own.without_dead(own.scale, 0);
    return own;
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
    if constexpr (is_scaled) {
      read_groups(w.scale, w.scale_type, matrix, row, w.scale_row_shift, rows, first_group, groups, 1, scales);
      for (int i = 0; codes == Codes::fp8 && i < rows * groups; i += lanes) store(scales + i, load(scales + i) * 256);
    }
    if constexpr (has_zeros) {
      read_groups(w.zero, bits == 4 ? DType::u8 : DType::i8, matrix, row, 0, rows, first_group, groups, 0, zeros);
      for (int i = 0; bits == 4 && i < rows * groups; i += lanes)
        store(zeros + i, minimum(load(zeros + i), splat(128)) + nibble_bias);
    }
  }

 private:
  static void read_groups(const MatrixStack& all, DType dtype, int matrix, int row, int row_shift, int rows,
                          int first_group, int groups, float absent, float* floats) {
    if (all.data == nullptr) {
      for (int i = 0; i < rows * groups; i += lanes) store(floats + i, splat(absent));
    } else if (row_shift == 0 && all.row_pitch == groups * all.column_pitch) {
      Elements(all.at(matrix, row, first_group), dtype, all.column_pitch).read(0, rows * groups, floats);
    } else {
      const i64 pitch = groups > 1 ? all.column_pitch : size_of(dtype);
      for (int r = 0; r < rows; ++r)
        Elements(all.at(matrix, (row + r) >> row_shift, first_group), dtype, pitch)
            .read(0, groups, floats + r * groups);
    }
  }

  AW_INLINE Floats of_lanes(const float* groups) const {
    return bits == 4 ? spread(groups, lane_groups_) : splat(*groups);
  }

  int shift_;
  Ints lane_groups_;
};

}  // namespace AW_ISA
}  // namespace anywarp::cpu
AW_END_ISA
