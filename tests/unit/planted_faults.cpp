// The conformance library must catch kernels that are wrong. Each here is a right one with a fault planted in it.

#include <doctest/doctest.h>

#include <anywarp/quant_gemm.hpp>
#include <cmath>

#include "core/runtime.hpp"
#include "core/selection.hpp"
#include "tests/conformance/compare.hpp"
#include "tests/conformance/ops/quant_gemm_problem.hpp"
#include "tests/conformance/trial.hpp"

namespace anywarp::conformance {
namespace {

using Launch = std::function<void(const QuantGemm&)>;
using Fault = std::function<void(QuantGemm, const Launch&)>;

Verdict verdict_on(const Fault& fault) {
  Operation operation = QuantGemm::operation();
  const Variant right = *find_variants(QuantGemm::operation(), default_device().is_gpu() ? "tile" : "generic").front();
  operation.variants = {right};
  operation.variants[0].launch = [&](const QuantGemm& op, const LaunchContext& context) {
    fault(op, [&](const QuantGemm& changed) {
      right.launch(OpRef{&changed}, context);
      context.stream.synchronize();
    });
  };
  const auto make = [] {
    QuantGemmData data = QuantGemmData::random(DType::bf16, 5, 24, 1024, 1);
    data.out_place.strides = {32, 1};
    return data.problem();
  };
  return Trial({"planted", &operation, make}).check(operation.variants[0]);
}

/// Sets `count` two-byte elements from element `first` on.
void poke(const Tensor& tensor, i64 first, std::size_t count, std::uint16_t bits) {
  const std::vector<std::uint16_t> values(count, bits);
  std::uint16_t* to = static_cast<std::uint16_t*>(tensor.data()) + first;
  if (tensor.device().is_gpu()) {
    runtime::copy(to, values.data(), 2 * count);
  } else {
    std::copy(values.begin(), values.end(), to);
  }
}

void check_caught(const char* words, const Fault& fault) {
  const Verdict verdict = verdict_on(fault);
  INFO(verdict.detail);
  CHECK(verdict.status == Status::failed);
  CHECK(verdict.detail.find(words) != std::string::npos);
}

void check_poke_caught(const char* words, Tensor QuantGemm::*tensor, i64 first, std::size_t count) {
  check_caught(words, [=](const QuantGemm& op, const Launch& launch) {
    launch(op);
    poke(op.*tensor, first, count, 0);
  });
}

}  // namespace

TEST_SUITE("unit") {
  TEST_CASE("a kernel with no planted fault passes") {
    CHECK(verdict_on([](const QuantGemm& op, const Launch& launch) { launch(op); }).status == Status::passed);
  }

  TEST_CASE("a dropped K step is caught") {
    check_caught("elements are wrong", [](QuantGemm op, const Launch& launch) {
      op.x = op.x.slice(1, 0, 1008);
      op.w = op.w.slice(1, 0, 1008);
      launch(op);
    });
  }

  TEST_CASE("a row that is never written is caught") {
    check_caught("24 of 120 elements are wrong; [4, 0]", [](QuantGemm op, const Launch& launch) {
      op.x = op.x.slice(0, 0, 4);
      op.out = op.out.slice(0, 0, 4);
      launch(op);
    });
  }

  TEST_CASE("a zeroed row is caught") {
    check_poke_caught("24 of 120 elements are wrong; [2, 0]", &QuantGemm::out, 64, 24);
  }
  TEST_CASE("a write past the end is caught") { check_poke_caught("out: a write outside it", &QuantGemm::out, 152, 1); }
  TEST_CASE("a write before the start is caught") {
    check_poke_caught("out: a write outside it", &QuantGemm::out, -1, 1);
  }
  TEST_CASE("a write between rows is caught") { check_poke_caught("out: a write outside it", &QuantGemm::out, 24, 1); }
  TEST_CASE("a write to an input is caught") {
    check_poke_caught("x: this input was overwritten", &QuantGemm::x, 7, 1);
  }

  TEST_CASE("past a sampled reference, a fault is caught by the comparison with another variant") {
    const Array right = Array::filled(DType::bf16, {4, 8}, 100);
    Expected expected{{100}, {0.25F}, {0}, [](i64 /*row*/, float* slack) { std::fill_n(slack, 8, 0.25F); }};
    for (const double value : {100.5, 102.0, double{INFINITY}, double{NAN}}) {
      const Array given = right.clone();
      given.set(21, value);
      CHECK(compare(given, expected).fault.empty());
      CHECK(first_disagreement(given, right, expected).substr(0, 6) == (value == 100.5 ? "" : "[2, 5]"));
    }
  }

  TEST_CASE("bits that change between runs are caught") {
    int runs = 0;
    check_caught("other bits in a second run", [&](const QuantGemm& op, const Launch& launch) {
      launch(op);
      if (runs++ > 0) poke(op.out, 0, 1, 1);
    });
  }
}

}  // namespace anywarp::conformance
