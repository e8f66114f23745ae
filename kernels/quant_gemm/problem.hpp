#pragma once

// quant_gemm as the kernels of every tier see it.

#include <anywarp/quant_gemm.hpp>

#include "backends/views.hpp"
#include "core/arguments.hpp"

namespace anywarp::quant_gemm {

inline bool is_grouped(const QuantGemm& op) { return op.w.dtype() == DType::u8 || op.group_size > 0; }

inline constexpr const char* needs_row_scales = "it takes 8-bit weights with one scale a row";

/// What a column of the output does to its sums.
struct Affine {
  float scale;
  float bias;

  AW_SHARED_CODE float operator()(float sum) const { return sum * scale + bias; }
};

/// A logit's place in the order of quant_gemm_topk: above 0, with NaN highest and both zeros equal.
AW_SHARED_CODE u32 rank_of(float logit) {
  const auto bits = bit_cast<u32>(logit);
  const u32 magnitude = bits & 0x7fffffffU;
  if (magnitude > 0x7f800000U) return 0xffc00000U;
  return bits == magnitude ? 0x80000000U + magnitude : 0x80000000U - magnitude;
}

AW_SHARED_CODE float value_of(u32 rank) {
  return bit_cast<float>(rank >= 0x80000000U ? rank - 0x80000000U : 0U - rank);
}

struct Problem {
  GlobalRows x;
  GlobalRows w;
  FloatVector scale;
  FloatVector bias;
  OutputMatrix out;
  int k;
  bool aligned;  // Whether every row of x and w starts on 16 bytes.

  static Problem of(const QuantGemm& op) {
    return {GlobalRows::of(op.x),
            GlobalRows::of(op.w),
            FloatVector::of(op.scale),
            FloatVector::of(op.bias),
            OutputMatrix::of(op.out),
            static_cast<int>(op.x.shape(1)),
            rows_aligned(op.x, 16) && rows_aligned(op.w, 16)};
  }

  AW_SHARED_CODE int m() const { return x.live; }
  AW_SHARED_CODE int n() const { return w.live; }

  /// For quant_gemm_topk `out` holds integers: the highest rank in each span of neighbouring columns.
  AW_SHARED_CODE bool keeps_peaks() const { return out.dtype == DType::i32; }
  AW_SHARED_CODE u32* peak(int token, int span) const {
    return static_cast<u32*>(out.data) + token * out.stride + span;
  }

  template <class Memory>
  AW_SHARED_CODE Affine affine(int column) const {
    return {scale.at<Memory>(column), bias.at<Memory>(column)};
  }
};

}  // namespace anywarp::quant_gemm
