#include <doctest/doctest.h>
#include <omp.h>

#include "core/selection.hpp"
#include "tests/conformance/catalogue.hpp"
#include "tests/conformance/compare.hpp"
#include "tests/conformance/instance.hpp"

namespace anywarp::conformance {
namespace {

Outputs outputs_on(int threads, const Variant& variant, Instance& instance) {
  const int usual = omp_get_max_threads();
  omp_set_num_threads(threads);
  const detail::AnyPlan plan = instance.call().plan({variant.name});
  instance.reset(plan, GuardedTensor::nan_poison);
  instance.enqueue(plan);
  omp_set_num_threads(usual);
  return instance.outputs();
}

}  // namespace

TEST_CASE("the bits do not depend on the number of threads" * doctest::test_suite("threads")) {
  for (const Case& tried : cases_to_check("", Suite::quick)) {
    const Problem problem = tried.make();
    if (!problem.bad_index.empty()) continue;
    Instance instance(*tried.operation, problem, Device::host());
    for (const Variant& variant : tried.operation->variants) {
      if (!obstacle(variant, instance.call().op(), Device::host(), {}).empty()) continue;
      const Outputs alone = outputs_on(1, variant, instance);
      for (const auto& [name, values] : outputs_on(7, variant, instance)) {
        const std::string fault = first_difference(alone.at(name), values);
        CHECK_MESSAGE(fault.empty(), tried.name, " ", variant.name, ": ", fault);
      }
    }
  }
}

}  // namespace anywarp::conformance
