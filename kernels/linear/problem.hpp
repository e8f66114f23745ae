#pragma once

// linear and gated_linear as the kernels of every tier see them.

#include <anywarp/linear.hpp>

#include "backends/maths.hpp"
#include "backends/views.hpp"
#include "core/arguments.hpp"

namespace anywarp::linear {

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

  AW_SHARED_CODE float clipped(float x) const { return x < floor ? floor : x; }

  AW_SHARED_CODE float curved(float x) const {
    const float s = lesser(x * x, 1e4F);  // Long since saturated, and the powers stay finite.
    return x * reciprocal(1 + power_of_two(x * (p[0] + s * (p[1] + s * (p[2] + s * (p[3] + s * p[4]))))));
  }

  AW_SHARED_CODE float operator()(float x) const { return smooth ? curved(x) : clipped(x); }
};

/// What either operation is given.
struct Operands {
  Tensor x, w, bias, out;
  Activation activation;
  bool gated;
  bool constant_weights;
};

struct Problem {
  GlobalRows x;
  GlobalRows w;
  FloatVector bias;
  OutputMatrix out;
  Curve curve;
  int n;  // The output's columns: half of w's rows when it is gated.
  int k;
  bool gated;
  bool aligned;  // Whether every row of x and w starts on 16 bytes.

  static Problem of(const Operands& op) {
    return {GlobalRows::of(op.x),
            GlobalRows::of(op.w),
            FloatVector::of(op.bias),
            OutputMatrix::of(op.out),
            Curve::of(op.activation),
            static_cast<int>(op.out.shape(1)),
            static_cast<int>(op.x.shape(1)),
            op.gated,
            rows_aligned(op.x, 16) && rows_aligned(op.w, 16)};
  }

  AW_SHARED_CODE int m() const { return x.live; }
};

}  // namespace anywarp::linear
