#include "tests/conformance/layers.hpp"

#include "core/fail.hpp"
#include "tests/conformance/neighbours.hpp"

namespace anywarp::conformance {

std::vector<Layer> served_layer(i64 n, i64 k) {
  std::vector<Layer> layers;
  const std::initializer_list<i64> batches{1, 4, 16, 32, 64, 128, 256, 512, 2048};
  for (const i64 m : batches) layers.push_back({m, n, k});
  Dice dice(n + 3 * k);
  // Quantised layers are whole blocks of 128 rows. A router is narrower, and never quantised.
  const i64 near_n = moved(dice, n, n >= 1024 ? 128 : 16), near_k = moved(dice, k, 256);
  for (const i64 m : batches) layers.push_back({moved(dice, m), near_n, near_k, Suite::near});
  return layers;
}

std::vector<Layer> cliff_layers() {
  constexpr i64 shapes = 4, sizes = 6;
  std::vector<Layer> layers;
  Dice dice(1);
  for (i64 shape = 0; shape < shapes; ++shape) {
    // Narrow and wide outputs, each with a short and a long K.
    const i64 n = 128 * (shape % 2 == 0 ? dice.between(5, 30) : dice.between(50, 150));
    const i64 k = 128 * (shape / 2 == 0 ? dice.between(6, 24) : dice.between(36, 100));
    for (i64 size = 0; size < sizes; ++size) {
      // Each layer has few tokens and many, and no two have the same M. Just past a power of two, a tile is emptiest.
      constexpr i64 tokens[sizes][shapes] = {{1, 2, 3, 7},       {13, 9, 24, 17},      {33, 48, 65, 57},
                                             {129, 97, 80, 161}, {193, 257, 385, 320}, {4096, 1025, 2311, 641}};
      layers.push_back({tokens[size][shape], n, k, Suite::cliffs});
    }
  }
  return layers;
}

std::vector<Layer> common_layers() {
  std::vector<Layer> layers;
  // Llama-3-8B's down, qkv, and gate and up projections, and the input of Qwen3.6-35B-A3B's linear attention.
  for (const auto& more : {served_layer(4096, 14336), served_layer(6144, 4096), served_layer(28672, 4096),
                           served_layer(12288, 2048), cliff_layers()}) {
    layers.insert(layers.end(), more.begin(), more.end());
  }
  return layers;
}

Case as_layer(Case timed, const std::string& format, const Layer& layer) {
  timed.name = fmt::format("{}.m{}.n{}.k{}", format, layer.m, layer.n, layer.k);
  timed.suite = layer.suite;
  timed.shape.emplace_back("layer", 1);
  timed.make = [make = timed.make] {
    Problem problem = make();
    problem.attributes.emplace_back("constant_weights", "true");
    return problem;
  };
  return layer.suite == Suite::near ? as_near(timed) : timed;
}

}  // namespace anywarp::conformance
