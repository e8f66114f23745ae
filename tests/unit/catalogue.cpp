#include "tests/conformance/catalogue.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <cstdlib>
#include <set>

#include "core/fail.hpp"
#include "core/selection.hpp"
#include "kernels/registry.hpp"
#include "tests/conformance/trial.hpp"

namespace anywarp::conformance {

namespace {

/// Variants that share their kernels with another operation, and serve only that one.
bool serves_another_operation(std::string_view operation, std::string_view variant) {
  const auto has = [&](std::string_view part) { return variant.find(part) != std::string_view::npos; };
  return (operation == "paged_attention" && has("native.encoder")) ||
         (operation == "encoder_attention" && (has(".decode") || has("native.bm_64.bn_32")));
}

/// With ANYWARP_TEST_EVERY=n, a variant runs every nth case that it takes, and all for which it is its tier's default.
/// With 0, none runs, and only what they take is checked.
int sampling_period() {
  const char* setting = std::getenv("ANYWARP_TEST_EVERY");
  return setting != nullptr ? std::stoi(setting) : 1;
}

bool is_default(const Variant& variant, const Instance& instance) {
  const Call& call = instance.call();
  return &variant ==
         &default_variant(call.operation(), call.op(), instance.stream().device(), {std::string(variant.tier())});
}

bool writes_anything(const Call& call) {
  const auto& tensors = call.operation().tensors;
  return std::any_of(tensors.begin(), tensors.end(), [&](const TensorParameter& own) {
    return own.is_written(call.op()) && own.of(call.op()).elements() > 0;
  });
}

/// What is wrong with an operation's variants on these cases, a line for each fault.
std::string faults_of(const Operation& operation, const std::vector<Case>& cases) {
  const int period = sampling_period();
  std::string faults;
  std::map<std::string, int> taken;  // Of the cases that have an output.
  for (Case tried : cases) {
    tried.operation = &operation;
    Trial trial(tried);
    // One variant may decline a problem, but every tier except the native one must take it.
    std::map<std::string, bool> served;
    for (const Variant& variant : operation.variants) {
      const Instance& instance = trial.instance(variant.runs_on);
      bool& is_served = served[std::string(variant.tier())];
      if (!obstacle(variant, instance.call().op(), instance.stream().device(), {}).empty()) continue;
      is_served = true;
      const int before = writes_anything(instance.call()) ? taken[variant.name]++ : 0;
      if (period == 0 || (before % period != 0 && !is_default(variant, instance))) continue;
      const Verdict verdict = trial.check(variant);
      if (verdict.status != Status::passed)
        faults += fmt::format("{} {} {}: {}\n", tried.name, variant.name, to_string(verdict.status), verdict.detail);
    }
    served.erase("native");
    for (const auto& [tier, is_served] : served) {
      if (!is_served) faults += fmt::format("{} has no {} variant\n", tried.name, tier);
    }
  }
  for (const Variant& variant : operation.variants) {
    // A smaller card of the platform has no room for some.
    const bool fits = variant.shared_bytes <= usable_device({variant.runs_on, 0}).shared_bytes;
    if (taken[variant.name] == 0 && fits && !serves_another_operation(operation.name, variant.name))
      faults += fmt::format("{} declines every case\n", variant.name);
  }
  return faults;
}

void check_quick_suite(const char* name) {
  const std::string faults = faults_of(find_operation(name), cases_to_check(name, Suite::quick));
  CHECK_MESSAGE(faults.empty(), name, ":\n", faults);
}

}  // namespace

TEST_CASE("a native variant that declines every case is caught" * doctest::test_suite("unit")) {
  const Case first = cases_to_check("", Suite::quick).front();
  Operation operation = *first.operation;
  operation.variants = {operation.variants.front()};
  operation.variants[0].name = "native.planted";
  operation.variants[0].declines = [](OpRef /*op*/) { return "it is lazy"; };
  CHECK(faults_of(operation, {first}) == "native.planted declines every case\n");
}

// A suite for each operation, so that they can run side by side.
#define ANYWARP_OPERATION(name) \
  TEST_CASE("every variant passes the quick suite of " #name* doctest::test_suite(#name)) { check_quick_suite(#name); }
#include "operations.inc"

TEST_CASE("the near suite is seeded, and is close to the full one without repeating it" * doctest::test_suite("unit")) {
  const std::vector<Case> full = cases_to_time("", Suite::full);
  const std::vector<Case> near = cases_to_time("", Suite::near);
  const std::vector<Case> again = cases_to_time("", Suite::near);
  REQUIRE(near.size() == again.size());
  CHECK(2 * (near.size() - cases_to_time("", Suite::serving).size()) >= full.size());
  for (std::size_t i = 0; i < near.size(); ++i) {
    INFO(near[i].name);
    CHECK(near[i].name == again[i].name);
    if (near[i].suite == Suite::near) continue;
    CHECK(std::none_of(full.begin(), full.end(), [&](const Case& own) { return own.name == near[i].name; }));
    CHECK(std::any_of(full.begin(), full.end(), [&](const Case& own) {
      const double ratio = near[i].work.bytes / own.work.bytes;
      return own.operation == near[i].operation && ratio > 0.3 && ratio < 3;
    }));
  }
}

TEST_CASE("the near suite moves each serving case, by 30% at most in each size" * doctest::test_suite("unit")) {
  const std::vector<Case> served = cases_to_time("", Suite::serving);
  std::vector<Case> near = cases_to_time("", Suite::near);
  near.erase(std::remove_if(near.begin(), near.end(), [](const Case& own) { return own.suite != Suite::near; }),
             near.end());
  REQUIRE(near.size() == served.size());
  for (std::size_t i = 0; i < near.size(); ++i) {
    INFO(near[i].name, " for ", served[i].name);
    const std::map<std::string, i64> sizes(near[i].shape.begin(), near[i].shape.end());
    CHECK(near[i].operation == served[i].operation);
    CHECK(sizes.at("near") == 1);
    CHECK(near[i].work.bytes != served[i].work.bytes);
    for (const auto& size : served[i].shape) {
      INFO(size.first);
      CHECK(10 * std::abs(sizes.at(size.first) - size.second) <= 3 * size.second);
    }
  }
}

TEST_CASE("the long suites stay out of the full one, and no two benchmarks share a name" *
          doctest::test_suite("unit")) {
  for (const Case& checked : cases_to_check("", Suite::full)) CHECK(!is_long(checked.suite));
  std::set<std::string> names;
  for (const Suite suite : {Suite::full, Suite::serving, Suite::near, Suite::cliffs}) {
    for (const Case& timed : cases_to_time("", suite)) CHECK_MESSAGE(names.insert(timed.name).second, timed.name);
  }
}

}  // namespace anywarp::conformance
