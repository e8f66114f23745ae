#pragma once

// The data and the reference of the three fp8 GEMMs.

#include "tests/conformance/epilogue.hpp"
#include "tests/conformance/ops/fp8_blocks.hpp"

namespace anywarp::conformance {

enum class Fp8Form { dense, contiguous, masked };

struct Fp8Size {
  i64 groups, m, n, k;
};

struct Fp8GemmData {
  Fp8Form form;
  Fp8Size size;
  Fp8Blocks a, b;            // b may have no scale.
  std::vector<i64> indices;  // m_indices or masked_m.
  DType index_type = DType::i32;
  Epilogue epilogue;
  std::vector<std::pair<std::string, std::string>> attributes;
  bool one_sign = false;  // Whether no element of a or b is negative.
  bool is_layer = false;  // With a small sample of the reference, and no measure.
  DType out_type = DType::bf16;
  Placement a_place, a_scale_place, b_place, b_scale_place, out_place;
  /// The values before they were quantised, for the benchmark's measure.
  RowSource true_a, true_b;

  /// Normal values, quantised. `varied` gives each block of them another magnitude, so that a wrong scale shows.
  /// a_scale is column-major, as DeepGEMM's callers hold it. All rows are live, in equal groups.
  static Fp8GemmData normal(Fp8Form form, Fp8Size size, std::uint64_t seed, bool varied = true);

  /// As `normal`, but it shares its weights with the last layer of their shape.
  static Fp8GemmData layer(i64 m, i64 n, i64 k);

  i64 columns() const { return epilogue.columns(size.n); }
  Dims out_shape() const;
  /// Of a row counted through all batches; negative if it is dead, or its index is bad.
  i64 group_of(i64 row) const;
  bool has_bad_index(i64 row) const;

  /// Dead rows of a and a_scale are filled with NaN, and those of the output with a value that must stay.
  Problem problem() const;
};

}  // namespace anywarp::conformance
