#pragma once

// The GEMMs of the suites `serving`, `near` and `cliffs`: real layers, in bf16, with constant weights.

#include "tests/conformance/case.hpp"

namespace anywarp::conformance {

struct Layer {
  i64 m, n, k;  // n counts the rows of the weights.
  Suite suite = Suite::serving;
};

/// One layer at each of the serving suite's batch sizes, and then their neighbours, which are alike in every format.
std::vector<Layer> served_layer(i64 n, i64 k);
/// Seeded layers that the serving suite lacks, with M spread from 1 to 4096.
std::vector<Layer> cliff_layers();
/// What every format is timed on, in those suites. Those that share their weights follow one another.
std::vector<Layer> common_layers();

/// `timed` as FORMAT.mM.nN.kK in the layer's suite.
Case as_layer(Case timed, const std::string& format, const Layer& layer);

/// A layer's reference covers this many rows and columns.
inline constexpr i64 sampled_layer_rows = 32, sampled_layer_columns = 256;

/// Keeps the last weights that `make` gave, since the next case often has the same.
template <class Make>
auto kept_weights(const std::string& key, Make make) {
  static std::pair<std::string, decltype(make())> kept;
  if (kept.first != key) {
    kept = {};
    kept = {key, make()};
  }
  return kept.second;
}

}  // namespace anywarp::conformance
