// What the benchmark rotates to keep the cache cold.

#include "bench/timer.hpp"

#include <doctest/doctest.h>

#include <set>

#include "tests/conformance/catalogue.hpp"
#include "tests/conformance/instance.hpp"

namespace anywarp {
namespace {

TEST_SUITE("unit") {
  TEST_CASE("a timed call rotates its outputs as well as its inputs, over four times the cache") {
    // RoPE's q and k are views of a packed qkv, and touch a third of their spans.
    for (const auto& [op, shape] : {std::pair{"linear", "m=512,n=512,k=16"}, std::pair{"rope", "t=256"}}) {
      const std::string name = op;
      CAPTURE(name);
      const conformance::Case timed = conformance::case_of_shape(op, shape);
      const conformance::Instance instance(*timed.operation, timed.make(), default_device());
      const bench::ColdCall cold(instance.call(), instance.stream());
      std::size_t bytes = 0;
      for (const TensorParameter& parameter : timed.operation->tensors) {
        const Tensor& tensor = parameter.of(instance.call().op());
        if (tensor.elements() == 0) continue;
        std::set<const void*> places;
        for (const Call& copy : cold.copies()) places.insert(parameter.of(copy.op()).data());
        CHECK(places.size() == cold.copies().size());
        bytes += tensor.elements() * size_of(tensor.dtype());
      }
      CHECK(static_cast<int>(cold.copies().size()) == bench::cold_copies(default_device(), bytes));
    }
  }
}

}  // namespace
}  // namespace anywarp
