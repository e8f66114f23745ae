#include "tests/conformance/catalogue.hpp"

#include <doctest/doctest.h>

#include "tests/conformance/trial.hpp"

namespace anywarp::conformance {

TEST_CASE("every variant passes the quick suite" * doctest::test_suite("catalogue")) {
  for (const Case& tried : cases_to_check("", Suite::quick)) {
    Trial trial(tried);
    for (const Variant& variant : tried.operation->variants) {
      const Verdict verdict = trial.check(variant);
      INFO(std::string(tried.operation->name), " ", tried.name, " ", variant.name, ": ", verdict.detail);
      // Only a native kernel may decline a problem, and any other only for the room that it needs.
      const bool may_decline =
          variant.tier() == "native" || variant.shared_bytes > usable_device(default_device()).shared_bytes;
      CHECK((verdict.status == Status::passed || (verdict.status == Status::declined && may_decline)));
    }
  }
}

}  // namespace anywarp::conformance
