#include <optional>

#include "bench/peers/openblas.hpp"
#include "bench/probes/probes.hpp"
#include "bench/report/report.hpp"
#include "bench/timer.hpp"
#include "cli/progress.hpp"
#include "cli/suite.hpp"
#include "core/runtime.hpp"
#include "tests/conformance/catalogue.hpp"

namespace anywarp::cli {
namespace {

using conformance::Case;

/// Smaller products do not take a card to its power limit.
constexpr double least_sustained_flops = 1e11;
constexpr double sustained_load_seconds = 1.5;
constexpr int short_rest_ms = 2;

std::vector<Case> cases_of(const BenchOptions& options) {
  if (options.shapes.empty()) return conformance::cases_to_time(options.op, options.suite);
  std::vector<Case> cases;
  cases.reserve(options.shapes.size());
  for (const std::string& shape : options.shapes) cases.push_back(conformance::case_of_shape(options.op, shape));
  return cases;
}

/// Under names of their own, so that they can share a result file with the plain cases.
std::vector<Case> with_constant_weights(const std::vector<Case>& plain) {
  std::vector<Case> cases;
  for (const Case& own : plain) {
    if (!own.operation->has_attribute("constant_weights")) continue;
    cases.push_back(own);
    cases.back().name += ".constant";
  }
  if (cases.empty()) fail("--constant-weights: none of these cases' operations has that attribute");
  return cases;
}

/// Without programmatic dependent launch (PDL). 0 on a platform that has none.
double time_alone(const bench::ColdCall& cold, const std::string& variant) {
  if (!build().platform.overlaps_launches || !runtime::launches_overlap().exchange(false)) return 0;
  const double us = cold.time(variant).us;
  runtime::launches_overlap() = true;
  return us;
}

void time_case(const Case& timed, const BenchOptions& options, bench::Results& results, Progress& progress) {
  conformance::Trial trial(timed);
  const auto instance = [&]() -> const conformance::Instance& {
    conformance::Instance& own = trial.instance(default_device().kind);
    if (options.constant_weights) own.declare_weights_constant(true);
    return own;
  };
  const std::string selected = instance().call().plan().variant();
  // Every check comes first: a failed one replaces the tensors.
  std::vector<bench::Check> passed;
  for (const Variant* variant : chosen_variants(*timed.operation, options)) {
    if (!is_wanted(*variant, instance().call(), options)) continue;
    progress.show(fmt::format("checking {} {}", timed.name, variant->name));
    results.checks.push_back(
        {timed.operation->name, timed.name, variant->name, trial.check(*variant, variant->name == selected)});
    if (results.checks.back().verdict.status == conformance::Status::passed) passed.push_back(results.checks.back());
  }
  bench::ColdCall cold(instance().call(), instance().stream());
  cold.take_turns(instance().turns());
  bench::Repeats repeats;
  if (is_long(timed.suite)) repeats.rest_ms = short_rest_ms;
  for (const bench::Check& check : passed) {
    progress.show(fmt::format("timing {} {}", timed.name, check.variant));
    const bench::Time time = cold.time(check.variant, repeats);
    results.timings.push_back({check.op, timed.name, check.variant, timed.shape, time.us, time.spread,
                               check.variant == selected, timed.work, results.ceilings.floor_us(timed.work),
                               check.verdict.measures});
    if (check.variant != selected) continue;
    if (!is_long(timed.suite)) results.timings.back().alone_us = time_alone(cold, selected);
    if (options.sustained && timed.work.flops >= least_sustained_flops) {
      bench::Repeats loaded;
      loaded.load_seconds = sustained_load_seconds;
      results.timings.back().sustained_us = cold.time(selected, loaded).us;
    }
  }
}

}  // namespace

int bench(const BenchOptions& options) {
  std::vector<Case> cases = chosen_cases(cases_of(options), options);
  if (options.constant_weights) cases = with_constant_weights(cases);
  if (build().target == Target::emulated) fail("the emulator gives no times; `anywarp count` gives its counts");
  bench::Results results = begin_results(options);
  for (const Case& timed : cases) require_room(timed);
  {
    Progress progress(cases.size());
    progress.show("measuring the device's ceilings");
    results.ceilings = bench::measure_ceilings(default_device());
    for (const Case& timed : cases) {
      progress.next("preparing " + timed.name);
      time_case(timed, options, results, progress);
      // So that a run that is cut short keeps what it measured.
      if (!results.timings.empty()) save_results(results, options);
      if (default_device().is_gpu()) continue;
      progress.show(fmt::format("timing {} with OpenBLAS", timed.name));
      if (const std::optional<bench::Timing> peer = bench::time_openblas_peer(timed)) results.timings.push_back(*peer);
    }
  }
  fmt::print("{}\n", bench::timing_table(results).text());
  for (const bench::Table& table : bench::measure_tables(results)) fmt::print("{}\n", table.text());
  for (const std::string& note : bench::check_table(results).notes) fmt::print("{}\n", note);
  return finish_results(results, options);
}

}  // namespace anywarp::cli
