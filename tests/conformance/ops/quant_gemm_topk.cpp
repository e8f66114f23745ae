// Most of these are quant_gemm's own cases, with its reference put in order.

#include <algorithm>
#include <anywarp/quant_gemm_topk.hpp>
#include <cmath>
#include <numeric>

#include "core/fail.hpp"
#include "tests/conformance/ops/quant_gemm_problem.hpp"
#include "tests/conformance/random.hpp"

namespace anywarp::conformance {

Family quant_gemm_family();

namespace {

/// No logit moves by more than the row's largest slack, so no rank's value does. An index is free only among the
/// logits that could swap with its own; equal ones alone must keep their order.
void add_row(const double* logits, const float* slack, i64 n, i64 top_k, Expected& values, Expected& indices) {
  std::vector<i64> order(n);
  std::iota(order.begin(), order.end(), 0);
  const auto key = [&](i64 i) { return std::tuple(std::isnan(logits[i]), std::isnan(logits[i]) ? 0 : logits[i], -i); };
  std::partial_sort(order.begin(), order.begin() + top_k, order.end(), [&](i64 a, i64 b) { return key(a) > key(b); });
  float most = 0;
  for (i64 i = 0; i < n; ++i) most = std::isfinite(logits[i]) ? std::max(most, slack[i]) : most;
  for (i64 place = 0; place < top_k; ++place) {
    const i64 own = order[place];
    i64 reach = 0;
    bool contested = false;
    for (i64 i = 0; i < n; ++i) {
      if (!(std::abs(logits[i] - logits[own]) <= 2 * most)) continue;
      reach = std::max(reach, std::abs(i - own));
      contested = contested || logits[i] != logits[own];
    }
    values.value.push_back(logits[own]);
    values.slack.push_back(most);
    indices.value.push_back(static_cast<double>(own));
    indices.slack.push_back(contested ? std::nextafter(static_cast<float>(reach), INFINITY) : 0);
  }
}

Problem best_of(Problem product, i64 wanted) {
  const auto out = std::find_if(product.operands.begin(), product.operands.end(),
                                [](const Operand& operand) { return operand.name == "out"; });
  const i64 m = out->shape[0];
  const i64 n = out->shape[1];
  const i64 top_k = std::min(wanted, n);
  *out = Operand::output("values", DType::f32, {m, top_k}, {wanted % 2, {top_k + wanted % 3, 1}});
  product.operands.push_back(Operand::output("indices", wanted % 4 == 3 ? DType::i64 : DType::i32, {m, top_k}));
  product.attributes.emplace_back("top_k", std::to_string(top_k));
  product.measures = nullptr;
  product.reference = [=, reference = product.reference] {
    const Expected logits = reference().at("out");
    Expectations best{{"values", {}}, {"indices", {}}};
    for (i64 row = 0; row < m; ++row)
      add_row(&logits.value[row * n], &logits.slack[row * n], n, top_k, best["values"], best["indices"]);
    return best;
  };
  return product;
}

Case best_of(Case product, i64 top_k) {
  product.name = fmt::format("top{}.{}", top_k, product.name);
  product.operation = &QuantGemmTopk::operation();
  product.make = [=, make = product.make] { return best_of(make(), top_k); };
  if (product.drill.changed)
    product.drill.changed = [=, make = product.drill.changed] { return best_of(make(), top_k); };
  if (product.timed()) {
    product.work.bytes -= 2 * static_cast<double>(product.shape[0].second * product.shape[1].second);
    product.shape.emplace_back("top_k", top_k);
    product.audited = false;
  }
  return product;
}

/// The weights are zero, so the logits are the bias.
Case with_logits(const char* name, i64 n, i64 top_k, double (*logit)(i64 column)) {
  const auto make = [=] {
    QuantGemmData data = QuantGemmData::random(DType::f16, 1, n, 16, 1);
    data.w = Array::filled(DType::i8, {n, 16}, 0);
    data.epilogue.bias = Array::generate(DType::f32, {n}, logit);
    return data.problem();
  };
  Case product;
  product.name = name;
  product.make = make;
  return best_of(product, top_k);
}

}  // namespace

Family quant_gemm_topk_family() {
  const Family products = quant_gemm_family();
  Family family;
  family.cases = {
      with_logits("all_equal", 300, 5, [](i64 /*column*/) { return -1.0; }),
      with_logits("ties_across_spans", 300, 8, [](i64 column) { return static_cast<double>(column % 53); }),
      with_logits("all_at_the_end", 75, 32, [](i64 column) { return static_cast<double>(column - 1000); }),
      with_logits("masked_by_the_bias", 90, 9, [](i64 column) { return column % 17 == 16 ? 1.0 : -INFINITY; }),
      // One thread holds several of the best spans.
      with_logits("evenly_spaced", 8200, 4, [](i64 column) { return static_cast<double>(-(column % 4096)); }),
  };
  const std::vector<std::pair<std::string, i64>> borrowed{
      {"first_call_in_graph", 5},
      {"nan_stays_in_its_row.bf16", 3},
      {"infinity_stays_in_its_row", 7},
      {"pointers_offset_by_one", 32},
      {"threads_and_streams", 2},
      {"int8.m0.n8.k8.f16", 1},
      {"int8.m2.n5.k0.bf16", 5},
      {"int8.m1.n401.k512.bf16", 1},
      {"int8.m17.n70.k72.f16", 2},
      {"int8.m131.n35.k32.f16", 3},
      {"random.0", 4},
      {"random.1", 1},
      {"grouped.random.0", 3},
      {"grouped.random.1", 2},
      {"grouped.random.2", 1},
      {"every_code.mxfp4.bf16", 3},
      {"far_scales.m2.f16.int4g32", 9},
      {"perm.past_32_bits", 3},
      {"perm.several_passes", 2},
      {"int4.m11.n37.k512.g64", 2},
      {"int4.m2.n18.k4352.g128", 1},
      {"int4.m16.n20011.k8448.g32", 20},
      {"int8.m17.n50257.k72.bf16", 32},
      {"int4.m17.n50257.k72.g128", 32},
      {"int8.m1100.n4100.k1040.bf16", 4},
      {"int8.m1.n30000000.k16.f16", 32},
      {"int8.m1.n50257.k768", 8},
      {"int8.m1.n248320.k3072", 1},
      {"int8.m13.n248320.k3072", 8},
      {"int8.m64.n248320.k3072", 32},
  };
  for (const auto& wanted : borrowed) {
    const auto product = std::find_if(products.cases.begin(), products.cases.end(),
                                      [&](const Case& own) { return own.name == wanted.first; });
    if (product == products.cases.end()) fail("quant_gemm has no case {}", wanted.first);
    family.cases.push_back(best_of(*product, wanted.second));
  }
  Dice dice(1);
  // Each place costs the emulator another pass over K for each token.
  for (const Case& mixed : mixed_quant_gemm_cases(true))
    family.cases.push_back(best_of(mixed, mixed.suite == Suite::quick ? 1 : dice.pick<i64>({1, 3, 8, 31, 32})));
  family.shape_keys = {"m", "n", "k", "top_k"};
  family.optional_shape_keys = {"bits"};  // The other formats' references are sampled, and cannot be put in order.
  family.benchmark = [product = products.benchmark](const auto& size) {
    return best_of(product(size), size.at("top_k"));
  };
  return family;
}

}  // namespace anywarp::conformance
