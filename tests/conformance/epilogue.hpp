#pragma once

// What every GEMM does with its sums: the arguments, and their reference.

#include "tests/conformance/product.hpp"
#include "tests/conformance/random.hpp"

namespace anywarp::conformance {

inline constexpr std::array activations{"none", "relu", "gelu", "gelu_tanh", "silu"};

struct Epilogue {
  Array channel_scale, bias;  // [N], or [G, N] where each matrix of weights has its own.
  Placement channel_scale_place;
  std::string activation = "none";
  bool gated = false;

  /// Of the output, for `n` rows of weights.
  i64 columns(i64 n) const { return gated ? n / 2 : n; }
  bool is_plain() const { return !channel_scale.present() && !bias.present() && activation == "none" && !gated; }

  /// Normal values, `stride` apart. At stride 0 each matrix has one value.
  void draw_channel_scale(const Dims& shape, i64 stride, double deviation);
  /// Leaves out what has its default value.
  void add_to(Problem& problem) const;
  /// These columns of the output. `multiply` gives the sums for some rows of `w`, which is matrix `matrix`.
  Expected reference(const RowSource& w, i64 matrix, const std::vector<i64>& wanted,
                     const std::function<Expected(const RowSource&)>& multiply) const;
};

}  // namespace anywarp::conformance
