#pragma once

// Softmax attention in double, for one KV head of one sequence at a time.

#include <optional>

#include "tests/conformance/product.hpp"

namespace anywarp::conformance {

struct AttentionQuery {
  i64 position;
  i64 first_key, end_key;
  double slope = 0;
  std::optional<double> sink;
  i64 source;  // What `read_query` is given.
  i64 target;  // Its row of the expected `out`, and its element of `lse`.
};

struct AttentionHead {
  using Read = std::function<void(i64 index, double* values)>;

  DType half;
  i64 size;
  double scale;
  double softcap = 0;
  Read read_query, read_key, read_value;
  std::vector<AttentionQuery> queries;  // In order of position. Each sees a key.
  i64 value_size = size;

  /// Fills in its queries' targets. `lse` may be null.
  void attend(Expected& out, Expected* lse) const;
};

}  // namespace anywarp::conformance
