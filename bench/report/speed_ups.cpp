// Our speed over the fastest peers', summed up by families of cases.

#include <algorithm>
#include <set>

#include "bench/report/ratios.hpp"
#include "bench/report/report.hpp"

namespace anywarp::bench {
namespace {

/// Cases that other kernels serve, or that another resource limits, are kept apart: a mean would hide a loss.
std::string family_of(const Timing& timing) {
  const auto size = [&](const char* key, std::int64_t otherwise = 0) { return size_named(timing, key, otherwise); };
  const std::string& op = timing.op;
  if (is_layer(timing)) {
    if (op != "quant_gemm") return op == "fp8_gemm" ? "layers, fp8" : "layers, bf16";
    return fmt::format(size("float") != 0 ? "layers, fp{} weights" : "layers, int{}", size("bits"));
  }
  if (op == "linear" || op == "gated_linear" || op == "add_norm" || op == "rope" || op == "rope_append")
    return "layer operations";
  if (timing.shape.empty()) return op;
  if (op == "quant_gemm") {
    if (size("bits") == 4) return op + (size("m") <= 16 ? ", 4 bits, M to 16" : ", 4 bits, M past 16");
    constexpr std::int64_t least_vocabulary = 32000;
    return op + (size("n") >= least_vocabulary ? ", 8-bit LM head" : ", 8 bits");
  }
  if (op == "fp8_gemm") return op + (size("m") <= 128 ? ", M to 128" : ", M past 128");
  if (op == "moe") return op + (size("t") <= 128 ? ", to 128 tokens" : ", past 128 tokens");
  if (op == "gated_delta") return op + (size("t") == 1 ? ", decode" : ", prefill");
  if (op != "paged_attention") return op;
  if (size("spread", -1) >= 0) {
    if (size("value_size") != size("head_size")) return op + ", served, MLA";
    return op + ", served" + (size("fp8") != 0 ? ", fp8 cache" : size("head_size") == 256 ? ", heads of 256" : "");
  }
  if (size("fp8") != 0) return op + ", fp8 cache";
  const std::string heads = size("head_size", 128) != 128 ? fmt::format(", heads of {}", size("head_size")) : "";
  return op + heads + (size("q") == 1 ? ", decode" : ", prefill");
}

struct Summary {
  Ratios as_run, without_pdl;
  std::set<std::string> peers;

  bool has_both() const { return without_pdl.count == as_run.count; }
};

}  // namespace

Table speed_ups(const Results& results) {
  std::map<std::string, Summary> families;
  for (const auto& timings : by_case(results)) {
    const Timing* ours = selected_of(timings);
    const Timing* peer = fastest_peer(timings, /*yardstick=*/false);
    if (ours == nullptr || peer == nullptr) continue;
    const bool constant = ours->name.find(".constant") != std::string::npos;
    const bool is_near = size_named(*ours, "near") != 0;
    Summary& own = families[family_of(*ours) + (is_near ? ", near" : "") + (constant ? ", constant weights" : "")];
    own.as_run.add(peer->time_us / ours->time_us, ours->name);
    if (ours->alone_us > 0) own.without_pdl.add(peer->time_us / ours->alone_us, ours->name);
    own.peers.insert(library_of(*peer));
  }
  const bool pdl = std::any_of(families.begin(), families.end(), [](const auto& own) { return own.second.has_both(); });
  Table table{
      fmt::format("Speed-ups of {} on {} over the fastest peer in the same run", results.platform, results.device),
      {"family", "cases", "geometric mean", "worst", "worst case", "fastest peers"}};
  if (pdl) {
    table.header.insert(table.header.end(), {"mean without our PDL", "worst without"});
    table.notes.emplace_back("The peers' times are the same with and without our programmatic dependent launch (PDL).");
  }
  for (const auto& [family, own] : families) {
    std::vector<std::string> row{family,
                                 std::to_string(own.as_run.count),
                                 own.as_run.mean_text(),
                                 own.as_run.worst_text(),
                                 own.as_run.worst_case,
                                 list_names(own.peers, [](const std::string& name) { return name; })};
    if (own.has_both()) row.insert(row.end(), {own.without_pdl.mean_text(), own.without_pdl.worst_text()});
    row.resize(table.header.size());
    table.rows.push_back(row);
  }
  table.notes.push_back(origin_of(results));
  return table;
}

}  // namespace anywarp::bench
