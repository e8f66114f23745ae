#include "cli/suite.hpp"

#include <algorithm>

#include "cli/outputs.hpp"
#include "core/fail.hpp"
#include "core/files.hpp"
#include "core/selection.hpp"

namespace anywarp::cli {
namespace {

void add_earlier(bench::Results& results, const SuiteOptions& options) {
  if (options.append && holds_data(options.json)) results.add_earlier(bench::Results::load(options.json), options.json);
}

}  // namespace

std::vector<const Variant*> chosen_variants(const Operation& operation, const SuiteOptions& options) {
  std::vector<const Variant*> chosen;
  for (const Variant& variant : operation.variants) {
    if (variant.is_named(options.variant)) chosen.push_back(&variant);
  }
  return chosen;
}

bool is_wanted(const Variant& variant, const Call& call, const SuiteOptions& options) {
  if (options.variant == variant.name) return true;
  if (!obstacle(variant, call.op(), default_device(), {}).empty()) return false;
  return options.all_variants || call.plan({std::string(variant.tier())}).variant() == variant.name;
}

std::vector<conformance::Case> chosen_cases(std::vector<conformance::Case> cases, const SuiteOptions& options) {
  const auto keep_if = [&](auto wanted) {
    cases.erase(std::remove_if(cases.begin(), cases.end(), std::not_fn(wanted)), cases.end());
  };
  if (cases.empty()) fail("{} has no cases in this suite", options.op.empty() ? "this build" : options.op);
  keep_if([&](const conformance::Case& c) { return c.name.find(options.name_part) != std::string::npos; });
  if (cases.empty()) fail("no case of this suite has \"{}\" in its name", options.name_part);
  const Operation& first = *cases.front().operation;
  keep_if([&](const conformance::Case& c) { return !chosen_variants(*c.operation, options).empty(); });
  if (cases.empty()) find_variants(first, options.variant);  // Throws, listing the variants.
  return cases;
}

/// The reference keeps a double and a bound for each output, so it needs several times the operation's own bytes.
void require_room(const conformance::Case& timed) {
  for (const Device device : {default_device(), Device::host()}) {
    const auto installed = static_cast<double>(usable_device(device).memory_bytes);
    const double needed = timed.work.bytes * (device.is_gpu() ? 1 : 2);
    if (needed > installed) {
      fail("out of memory on {}: {} needs at least {:.0f} MiB, and there are {:.0f}", to_string(device), timed.name,
           needed / MiB, installed / MiB);
    }
  }
}

bench::Results begin_results(const SuiteOptions& options) {
  bench::Results results = bench::Results::of_device();
  require_safe({result_output(options.json)});
  if (!options.append && holds_data(options.json) && !bench::Results::load(options.json).sweep.op.empty())
    fail("--json would overwrite the tuner's sweep in {}; add --append, or name another file", options.json);
  bench::Results rehearsal = results;
  add_earlier(rehearsal, options);
  return results;
}

void save_results(bench::Results results, const SuiteOptions& options) {
  if (options.json.empty()) return;
  const FileLock lock(options.json);
  add_earlier(results, options);
  results.save(options.json);
}

int finish_results(bench::Results results, const SuiteOptions& options) {
  const auto count = [&](conformance::Status status) {
    return std::count_if(results.checks.begin(), results.checks.end(),
                         [&](const bench::Check& check) { return check.verdict.status == status; });
  };
  const auto passed = count(conformance::Status::passed);
  const auto failed = count(conformance::Status::failed);
  if (passed + failed == 0) {
    fail("nothing could run: {}",
         results.checks.empty() ? "no variant takes these cases" : results.checks.front().verdict.detail);
  }
  fmt::print("{} checks passed, {} failed\n", passed, failed);
  std::fflush(stdout);
  save_results(std::move(results), options);
  return failed > 0 ? check_failed : done;
}

}  // namespace anywarp::cli
