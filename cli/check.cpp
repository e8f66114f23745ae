#include "bench/report/report.hpp"
#include "cli/progress.hpp"
#include "cli/suite.hpp"
#include "tests/conformance/catalogue.hpp"

namespace anywarp::cli {

int check(const SuiteOptions& options) {
  const std::vector<conformance::Case> cases =
      chosen_cases(conformance::cases_to_check(options.op, options.suite), options);
  bench::Results results = begin_results(options);
  {
    Progress progress(cases.size());
    for (const conformance::Case& tried : cases) {
      const std::string doing = fmt::format("checking {} {}", tried.operation->name, tried.name);
      progress.next(doing);
      conformance::Trial trial(tried);
      for (const Variant* variant : chosen_variants(*tried.operation, options)) {
        if (is_long(tried.suite) && !is_wanted(*variant, trial.instance(default_device().kind).call(), options))
          continue;
        progress.show(doing + " " + variant->name);
        results.checks.push_back({tried.operation->name, tried.name, variant->name, trial.check(*variant)});
      }
    }
  }
  fmt::print("{}\n", bench::check_table(results).text());
  return finish_results(results, options);
}

}  // namespace anywarp::cli
