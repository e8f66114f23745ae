#pragma once

// From an accumulator to an output: scale, bias, activation and gate, all in f32.

#include <anywarp/linear.hpp>

#include "backends/maths.hpp"
#include "backends/views.hpp"
#include "kernels/rank.hpp"

namespace anywarp::gemm {

/// An activation as a value: max(x, floor), or x / (1 + 2^(x · P(x²))) for a polynomial P.
struct Curve {
  bool smooth;
  float floor;
  float p[5];

  static Curve of(Activation activation) {
    switch (activation) {
      case Activation::relu: return {false, 0, {}};
      // A minimax fit: the quotient is within 2^-19 of the normal distribution's integral everywhere.
      case Activation::gelu:
        return {true, 0, {-2.3021649F, -0.10500745F, 2.5454771e-4F, 1.0560537e-4F, -4.0930166e-6F}};
      case Activation::gelu_tanh: return {true, 0, {-2.3022082F, -0.10294324F}};
      case Activation::silu: return {true, 0, {-log2_e}};
      case Activation::none: break;
    }
    return {false, minus_infinity(), {}};
  }

  AW_SHARED_CODE bool is_identity() const { return !smooth && floor != 0; }
  AW_SHARED_CODE float clipped(float x) const { return x < floor ? floor : x; }

  AW_SHARED_CODE float curved(float x) const {
    const float s = lesser(x * x, 1e4F);  // Long since saturated, and the powers stay finite.
    return x * reciprocal(1 + power_of_two(x * (p[0] + s * (p[1] + s * (p[2] + s * (p[3] + s * p[4]))))));
  }

  AW_SHARED_CODE float operator()(float x) const { return smooth ? curved(x) : clipped(x); }
};

/// One value for each row of the weights: [N], or [G, N] where each matrix has its own.
struct Channels {
  FloatVector first;
  i64 matrix_pitch;  // Bytes.

  static Channels of(const Tensor& tensor) {
    if (tensor.rank() != 2) return {FloatVector::of(tensor), 0};
    return {{tensor.data(), tensor.stride(1), tensor.dtype()}, tensor.stride(0) * size_of(tensor.dtype())};
  }

  AW_SHARED_CODE bool present() const { return first.data != nullptr; }
  AW_SHARED_CODE FloatVector of_matrix(int matrix) const {
    return {static_cast<const char*>(first.data) + matrix * matrix_pitch, first.stride, first.dtype};
  }
  AW_SHARED_CODE const char* address(int matrix, int row) const {
    return static_cast<const char*>(of_matrix(matrix).data) + row * first.stride * (first.dtype == DType::f32 ? 4 : 2);
  }
  template <class Memory>
  AW_SHARED_CODE float at(int matrix, int row, float absent) const {
    return present() ? of_matrix(matrix).at<Memory>(row) : absent;
  }
};

/// What a row of the weights does to its accumulators.
struct Affine {
  float scale;
  float bias;

  AW_SHARED_CODE float operator()(float sum) const { return sum * scale + bias; }
};

/// out = curve(affine(sum)). With `gated`, column j is that of row j, times affine(sum) of row `columns` + j.
struct Epilogue {
  Channels row_scale, channel_scale, bias;
  Curve curve;
  MatrixStack out;
  DType out_type;
  bool gated;
  int columns;  // Of the result: N, or half of it.

  template <class Memory>
  AW_SHARED_CODE Affine affine(int matrix, int row) const {
    return {row_scale.at<Memory>(matrix, row, 1) * channel_scale.at<Memory>(matrix, row, 1),
            bias.at<Memory>(matrix, row, 0)};
  }

  /// For top-k, `out` holds integers: the highest rank in each span of neighbouring columns. See topk.hpp.
  AW_SHARED_CODE bool keeps_maxima() const { return out_type == DType::i32; }
  AW_SHARED_CODE u32* maximum(int token, int span) const { return reinterpret_cast<u32*>(out.at(0, token)) + span; }
};

}  // namespace anywarp::gemm
