// What the benchmark rotates to keep the cache cold.

#include "bench/timer.hpp"

#include <doctest/doctest.h>

#include <set>

#include "tests/conformance/catalogue.hpp"
#include "tests/conformance/instance.hpp"

namespace anywarp {
namespace {

/// How many places each tensor of a timed call goes round, and its bytes.
struct Rotation {
  std::map<std::string, int> places;
  std::map<std::string, std::size_t> bytes;

  Rotation(const char* op, const char* shape) {
    const conformance::Case timed = conformance::case_of_shape(op, shape);
    const conformance::Instance instance(*timed.operation, timed.make(), default_device());
    const bench::ColdCall cold(instance.call(), instance.stream());
    for (const TensorParameter& parameter : timed.operation->tensors) {
      const Tensor& tensor = parameter.of(instance.call().op());
      std::set<const void*> own;
      for (const Call& copy : cold.copies()) own.insert(parameter.of(copy.op()).data());
      places[parameter.name] = static_cast<int>(own.size());
      bytes[parameter.name] = tensor.elements() * size_of(tensor.dtype());
    }
  }
};

int cold_copies(std::size_t bytes) { return bench::cold_copies(default_device(), bytes); }

TEST_SUITE("unit") {
  TEST_CASE("a timed call's outputs push each other out of the cache by themselves") {
    Rotation own("linear", "m=128,n=2048,k=1024");
    CHECK(own.places["w"] == cold_copies(own.bytes["x"] + own.bytes["w"] + own.bytes["out"]));
    CHECK(own.places["x"] == own.places["w"]);
    CHECK(own.places["out"] >= cold_copies(own.bytes["out"]));
  }

  TEST_CASE("a timed call's strided views count by their elements") {
    Rotation own("rope", "t=256");  // Views of a packed qkv, which touch a third of their spans.
    CHECK(own.places["q"] == cold_copies(own.bytes["q"] + own.bytes["k"] + own.bytes["cos"] + own.bytes["sin"]));
  }
}

}  // namespace
}  // namespace anywarp
