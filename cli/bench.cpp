#include <optional>

#include "bench/peers/eigen.hpp"
#include "bench/probes/probes.hpp"
#include "bench/report/report.hpp"
#include "bench/timer.hpp"
#include "cli/progress.hpp"
#include "cli/suite.hpp"
#include "core/selection.hpp"
#include "tests/conformance/catalogue.hpp"

namespace anywarp::cli {
namespace {

using conformance::Case;

std::vector<Case> cases_of(const BenchOptions& options) {
  if (options.shapes.empty()) return conformance::cases_to_time(options.op, options.suite);
  std::vector<Case> cases;
  cases.reserve(options.shapes.size());
  for (const std::string& shape : options.shapes) cases.push_back(conformance::case_of_shape(options.op, shape));
  return cases;
}

bool worth_timing(const Variant& variant, const Call& call, const BenchOptions& options) {
  if (options.variant == variant.name) return true;
  if (!obstacle(variant, call.op(), default_device(), {}).empty()) return false;
  return options.all_variants || call.plan({std::string(variant.tier())}).variant() == variant.name;
}

void time_case(const Case& timed, const BenchOptions& options, bench::Results& results, Progress& progress) {
  conformance::Trial trial(timed);
  const std::string selected = trial.instance(default_device().kind).call().plan().variant();
  // Every check comes first: a failed one replaces the tensors.
  std::vector<bench::Check> passed;
  for (const Variant* variant : chosen_variants(*timed.operation, options)) {
    if (!worth_timing(*variant, trial.instance(default_device().kind).call(), options)) continue;
    progress.show(fmt::format("checking {} {}", timed.name, variant->name));
    results.checks.push_back(
        {timed.operation->name, timed.name, variant->name, trial.check(*variant, variant->name == selected)});
    if (results.checks.back().verdict.status == conformance::Status::passed) passed.push_back(results.checks.back());
  }
  const conformance::Instance& instance = trial.instance(default_device().kind);
  const bench::ColdCall cold(instance.call(), instance.stream());
  for (const bench::Check& check : passed) {
    progress.show(fmt::format("timing {} {}", timed.name, check.variant));
    const bench::Time time = cold.time(check.variant);
    results.timings.push_back({check.op, timed.name, check.variant, timed.shape, time.us, time.spread,
                               check.variant == selected, timed.work, results.ceilings.floor_us(timed.work),
                               check.verdict.measures});
  }
}

}  // namespace

int bench(const BenchOptions& options) {
  const std::vector<Case> cases = chosen_cases(cases_of(options), options);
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
      progress.show(fmt::format("timing {} with Eigen", timed.name));
      if (const std::optional<bench::Timing> peer = bench::time_eigen_peer(timed)) results.timings.push_back(*peer);
    }
  }
  fmt::print("{}\n", bench::timing_table(results).text());
  for (const bench::Table& table : bench::measure_tables(results)) fmt::print("{}\n", table.text());
  for (const std::string& note : bench::check_table(results).notes) fmt::print("{}\n", note);
  return finish_results(results, options);
}

}  // namespace anywarp::cli
