#include "tests/conformance/catalogue.hpp"

#include <doctest/doctest.h>

#include "tests/conformance/trial.hpp"

namespace anywarp::conformance {

namespace {

void check_quick_suite(const char* operation) {
  for (const Case& tried : cases_to_check(operation, Suite::quick)) {
    Trial trial(tried);
    // One variant may decline a problem, but every tier except the native one must take it.
    std::map<std::string, bool> served;
    for (const Variant& variant : tried.operation->variants) {
      const Verdict verdict = trial.check(variant);
      INFO(std::string(tried.operation->name), " ", tried.name, " ", variant.name, ": ", verdict.detail);
      CHECK((verdict.status == Status::passed || verdict.status == Status::declined));
      served[std::string(variant.tier())] |= verdict.status == Status::passed;
    }
    served.erase("native");
    for (const auto& tier : served) CHECK_MESSAGE(tier.second, tried.name, " has no ", tier.first, " variant");
  }
}

}  // namespace

// A suite for each operation, so that they can run side by side.
#define ANYWARP_OPERATION(name) \
  TEST_CASE("every variant passes the quick suite of " #name* doctest::test_suite(#name)) { check_quick_suite(#name); }
#include "operations.inc"

}  // namespace anywarp::conformance
