// How each format of weights compares with others on the same layer.

#include "bench/report/ratios.hpp"
#include "bench/report/report.hpp"

namespace anywarp::bench {
namespace {

/// The integer format of the same bytes, or else the format itself.
std::string twin_of(const std::string& format) {
  if (format == "mxfp4" || format == "nvfp4") return "int4g32";
  return format == "fp8w" || format == "fp8wg128" ? "int8" : format;
}

const Timing* cublas_of(const Timings& timings) {
  const auto found = std::find_if(timings.begin(), timings.end(),
                                  [](const Timing* timing) { return timing->variant.rfind("peer.cublas", 0) == 0; });
  return found != timings.end() ? *found : nullptr;
}

}  // namespace

Table format_ratios(const Results& results) {
  std::map<std::string, Timings> layers;  // By their names, FORMAT.mM.nN.kK.
  for (const Timings& timings : by_case(results)) {
    if (is_layer(*timings.front())) layers[timings.front()->name] = timings;
  }
  std::map<std::pair<std::string, std::string>, Ratios> rows;
  for (const auto& layer : layers) {
    const std::string& name = layer.first;
    const std::string format = name.substr(0, name.find('.'));
    const auto same_layer_in = [&](const std::string& other) {
      const auto found = layers.find(other + name.substr(format.size()));
      return found != layers.end() ? found->second : Timings{};
    };
    const auto add = [&](const char* what, const Timing* own, const Timing* other) {
      if (own != nullptr && other != nullptr) rows[{what, format}].add(other->time_us / own->time_us, name);
    };
    const Timing* ours = selected_of(layer.second);
    const Timing* tile = best_of(layer.second, "tile");
    const Timing* cublas = cublas_of(same_layer_in(format == "gated" ? format : "bf16"));
    const Timings twin = same_layer_in(twin_of(format));
    const std::int64_t m = size_named(*layer.second.front(), "m");
    add("ours over bf16 cuBLAS", ours, cublas);
    if (twin_of(format) != format) add("ours over our twin", ours, selected_of(twin));
    add("tile over bf16 cuBLAS", tile, cublas);
    if (m >= 2048) add("tile over bf16 cuBLAS, M from 2048", tile, cublas);
    if (m <= 64) add("tile over the fastest peer, M to 64", tile, fastest_peer(twin, /*yardstick=*/false));
  }
  Table table{fmt::format("Speed of each format of {} on {}, on the same layers", results.platform, results.device),
              {"speed of", "format", "cases", "geometric mean", "worst", "worst case"}};
  for (const auto& [key, own] : rows) {
    table.rows.push_back(
        {key.first, key.second, std::to_string(own.count), own.mean_text(), own.worst_text(), own.worst_case});
  }
  table.notes.emplace_back(
      "The twin of fp4 is int4g32, and that of fp8 weights is int8. They take their twins' peers.");
  table.notes.push_back(origin_of(results));
  return table;
}

}  // namespace anywarp::bench
