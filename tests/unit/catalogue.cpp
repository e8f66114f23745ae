#include "tests/conformance/catalogue.hpp"

#include <doctest/doctest.h>

#include <algorithm>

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

TEST_CASE("the near suite is seeded, and is close to the full one without repeating it" * doctest::test_suite("unit")) {
  const std::vector<Case> full = cases_to_time("", Suite::full);
  const std::vector<Case> near = cases_to_time("", Suite::near);
  const std::vector<Case> again = cases_to_time("", Suite::near);
  REQUIRE(near.size() == again.size());
  CHECK(2 * near.size() >= full.size());
  for (std::size_t i = 0; i < near.size(); ++i) {
    INFO(near[i].name);
    CHECK(near[i].name == again[i].name);
    CHECK(std::none_of(full.begin(), full.end(), [&](const Case& own) { return own.name == near[i].name; }));
    CHECK(std::any_of(full.begin(), full.end(), [&](const Case& own) {
      const double ratio = near[i].work.bytes / own.work.bytes;
      return own.operation == near[i].operation && ratio > 0.3 && ratio < 3;
    }));
  }
}

}  // namespace anywarp::conformance
