#include "tests/conformance/ops/quant_gemm_problem.hpp"

#include <algorithm>

#include "tests/conformance/ops/int8_rows.hpp"
#include "tests/conformance/product.hpp"
#include "tests/conformance/random.hpp"

namespace anywarp::conformance {
namespace {

Expectations reference(const QuantGemmData& data) {
  const i64 n = data.w.shape()[0];
  Expected out = reference_product(RowSource::of(data.x), RowSource::of(data.w), data.x.shape()[1],
                                   half_allowance(data.x.dtype()));
  if (data.one_sign) allow_for_one_sign(out, data.x.shape()[1]);
  std::vector<double> scale(n);
  std::vector<double> bias(n);
  data.scale.read(0, n, scale.data());
  if (data.bias.present()) data.bias.read(0, n, bias.data());
  for (std::size_t i = 0; i < out.value.size(); ++i) {
    out.value[i] = out.value[i] * scale[i % n] + bias[i % n];
    out.slack[i] =
        static_cast<float>(out.slack[i] * std::abs(scale[i % n]) + f32_sum_tolerance * std::abs(bias[i % n]));
  }
  Expectations expected;
  expected["out"] = std::move(out);
  return expected;
}

RowSource unquantised_head(i64 n, i64 k) {
  return {n, [k](i64 row, double* values) { draw_normal(/*seed=*/1, row * k, k, 0.02, values); }};
}

/// The head's cases follow one another with the same weights, so the last ones are kept.
std::pair<Array, Array> quantised_head(i64 n, i64 k) {
  static Array w;
  static Array scale;
  if (w.shape() == Dims{n, k}) return {w, scale};
  w = {};
  const Array fresh(DType::i8, {n, k});
  scale = Array(DType::f32, {n});
  parallel_ranges(n, 256, [&, source = unquantised_head(n, k)](i64 begin, i64 end) {
    std::vector<double> values(k);
    for (i64 row = begin; row < end; ++row) {
      source.read(row, values.data());
      scale.set(row, quantize_row(values.data(), k));
      fresh.write(row * k, k, values.data());
    }
  });
  w = fresh;
  return {w, scale};
}

std::vector<i64> argmax_of_rows(const std::vector<double>& values, i64 n) {
  std::vector<i64> best;
  for (auto row = values.begin(); row != values.end(); row += n) best.push_back(std::max_element(row, row + n) - row);
  return best;
}

double agreement(const std::vector<i64>& a, const std::vector<i64>& b) {
  double same = 0;
  for (std::size_t i = 0; i < a.size(); ++i) same += a[i] == b[i] ? 1 : 0;
  return same / static_cast<double>(a.size());
}

}  // namespace

QuantGemmData QuantGemmData::random(DType half, i64 m, i64 n, i64 k, std::uint64_t seed) {
  QuantGemmData data;
  data.x = normal_array(half, {m, k}, 4 * seed, 1);
  data.w = Array(DType::i8, {n, k});
  parallel_ranges(n * k, 1 << 16, [&](i64 begin, i64 end) {
    Dice dice(seed << 40 | begin);
    for (i64 i = begin; i < end; ++i) data.w.data()[i] = static_cast<unsigned char>(dice.between(0, 255));
  });
  data.scale = normal_array(DType::f32, {n}, 4 * seed + 1, 0.01);
  data.out_type = half;
  return data;
}

Problem QuantGemmData::problem() const {
  Problem made;
  made.operands = {Operand::input("x", x, x_place), Operand::input("w", w, w_place),
                   Operand::input("scale", scale, scale_place),
                   Operand::output("out", out_type, {x.shape()[0], w.shape()[0]}, out_place)};
  if (bias.present()) made.operands.push_back(Operand::input("bias", bias));
  made.reference = [data = *this] { return reference(data); };
  return made;
}

Problem head_problem(DType half, i64 m, i64 n, i64 k) {
  QuantGemmData data;
  std::tie(data.w, data.scale) = quantised_head(n, k);
  data.x = normal_array(half, {m, k}, /*seed=*/2, 0.1);
  data.out_type = half;
  Problem head = data.problem();
  if (m > 64) return head;

  head.measures = [x = data.x, n, k, truth = std::vector<i64>()](const Outputs& outputs,
                                                                 const Expectations& expected) mutable -> Measures {
    if (truth.empty())
      truth = argmax_of_rows(reference_product(RowSource::of(x), unquantised_head(n, k), k, nullptr).value, n);
    const std::vector<double>& exact = expected.at("out").value;
    std::vector<double> given(exact.size());
    outputs.at("out").read(0, static_cast<i64>(given.size()), given.data());
    double largest_error = 0;
    for (std::size_t i = 0; i < given.size(); ++i)
      largest_error = std::max(largest_error, std::abs(given[i] - exact[i]));
    return {{"largest_error", largest_error},
            {"argmax_agreement", agreement(argmax_of_rows(given, n), truth)},
            {"quantisation_floor", agreement(argmax_of_rows(exact, n), truth)}};
  };
  return head;
}

}  // namespace anywarp::conformance
