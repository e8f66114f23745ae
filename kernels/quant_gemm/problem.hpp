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

  template <class Memory>
  AW_SHARED_CODE Affine affine(int column) const {
    return {scale.at<Memory>(column), bias.at<Memory>(column)};
  }
};

}  // namespace anywarp::quant_gemm
