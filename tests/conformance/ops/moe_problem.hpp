#pragma once

// moe's data and its reference.

#include <optional>

#include "tests/conformance/ops/quant_gemm_problem.hpp"

namespace anywarp::conformance {

/// One of the layer's two GEMMs, as each expert's own data. Weights in half have no `scale`.
using Experts = std::vector<QuantGemmData>;

struct MoeData {
  Array x, ids, weights, shared, shared_gate;
  Experts up, down;
  std::string activation = "silu";
  double limit = 7;
  i64 first_expert = 0;
  bool fp8_activations = false;
  bool sampled = false;         // Whether the reference covers only some tokens.
  std::vector<Operand> stacks;  // What `stacked` gave, if it is kept.
  Placement x_place, ids_place, out_place;

  struct Sizes {
    i64 tokens, experts, top_k, hidden, width;
  };
  /// Each token has distinct experts, and the sums lie where the activations bend. Group scales are powers of two.
  static MoeData random(DType half, Sizes sizes, std::optional<WeightFormat> format = {});

  /// x, the ids and their weights.
  void draw_tokens(const Sizes& sizes);
  /// Calls `function(data, seed)` for each expert's two matrices.
  void for_each_matrix(const std::function<void(QuantGemmData&, std::uint64_t)>& function);

  /// The experts' tensors.
  std::vector<Operand> stacked() const;
  Problem problem() const;
};

struct MoeRouting {
  bool crowded = false;  // Whether all tokens go to the first one's experts.
  i64 skew = 50;         // Zipf's exponent, in hundredths, since a shape holds integers.

  double exponent() const { return static_cast<double>(skew) / 100; }
};

Case moe_benchmark(MoeData::Sizes sizes, std::optional<WeightFormat> format, MoeRouting routing, Suite suite);
std::vector<Case> moe_layers();

}  // namespace anywarp::conformance
