#include <anywarp/quantize_weight.hpp>
#include <cmath>

#include "core/fail.hpp"
#include "tests/conformance/case.hpp"
#include "tests/conformance/ops/int8_rows.hpp"
#include "tests/conformance/random.hpp"

namespace anywarp::conformance {
namespace {

Problem problem(const Array& w, const Placement& w_place = {}, const Placement& q_place = {},
                const Placement& scale_place = {}) {
  const i64 n = w.shape()[0];
  const i64 k = w.shape()[1];
  Problem made;
  made.operands = {Operand::input("w", w, w_place), Operand::output("q", DType::i8, w.shape(), q_place),
                   Operand::output("scale", DType::f32, {n}, scale_place)};
  made.attributes = {{"bits", "8"}};
  made.reference = [=] {
    Expectations expected;
    std::vector<double>& q = expected["q"].value;
    std::vector<double>& scale = expected["scale"].value;
    q.resize(n * k);
    scale.resize(n);
    parallel_ranges(n, 64, [&](i64 begin, i64 end) {
      w.read(begin * k, (end - begin) * k, q.data() + begin * k);
      for (i64 row = begin; row < end; ++row) scale[row] = quantize_row(q.data() + row * k, k);
    });
    return expected;
  };
  return made;
}

/// Each step is rounded to float, as the contract has it.
Problem four_bits(const Array& w, i64 size, const Placement& w_place = {}) {
  const i64 n = w.shape()[0];
  const i64 k = w.shape()[1];
  const Dims groups{n, (k + size - 1) / size};
  Problem made;
  made.operands = {Operand::input("w", w, w_place), Operand::output("q", DType::u8, {n, k / 2}, {1, {k, 1}}),
                   Operand::output("scale", DType::f32, groups, Placement::by_column(groups)),
                   Operand::output("zero", DType::u8, groups)};
  made.attributes = {{"bits", "4"}, {"group_size", std::to_string(size)}};
  made.reference = [=] {
    Expectations expected;
    for (i64 group = 0; group < n * groups[1]; ++group) {
      const i64 first = group % groups[1] * size;
      Eigen::ArrayXd values(std::min(size, k - first));
      w.read(group / groups[1] * k + first, values.size(), values.data());
      const double low = std::min(values.minCoeff<Eigen::PropagateNaN>(), 0.0);
      const double high = std::max(values.maxCoeff<Eigen::PropagateNaN>(), 0.0);
      const double scale = std::max(static_cast<float>(high - low) / 15, 1e-12F);
      const auto steps = [&](double value) {
        return std::isnan(scale) ? 0 : std::rint(static_cast<float>(value / scale));
      };
      const auto nibble = [&](i64 i) { return std::clamp(steps(values[i]) + steps(-low), 0.0F, 15.0F); };
      expected["scale"].value.push_back(scale);
      expected["zero"].value.push_back(steps(-low));
      for (i64 i = 0; i < values.size(); i += 2) expected["q"].value.push_back(nibble(i) + 16 * nibble(i + 1));
    }
    return expected;
  };
  return made;
}

/// Rows of ties, of one sign, of zeros, and with a NaN.
Problem four_bit_extremes() {
  return four_bits(
      Array::generate(DType::f32, {5, 62},
                      [](i64 i) {
                        const double tie = static_cast<double>(i % 31) / 2;
                        return std::array<double, 5>{tie - 6, tie + 1, -tie, 0, i % 62 == 40 ? NAN : tie}[i / 62];
                      }),
      32);
}

Case named(std::string name, std::function<Problem()> make, Drill drill = {}) {
  return {std::move(name), &QuantizeWeight::operation(), std::move(make), Suite::quick, std::move(drill)};
}

Case sized(DType dtype, i64 n, i64 k) {
  return named(fmt::format("quantize8.n{}.k{}.{}", n, k, to_string(dtype)), [=] {
    return problem(normal_array(dtype, {n, k}, 1, 0.02));
  });
}

Case benchmark(i64 n, i64 k, Suite suite) {
  Case timed = sized(DType::bf16, n, k);
  timed.suite = suite;
  timed.large = true;
  timed.shape = {{"n", n}, {"k", k}};
  timed.work.bytes = static_cast<double>(n) * (3 * static_cast<double>(k) + 4);
  return timed;
}

Case random_case(int seed) {
  return named(fmt::format("random.{}", seed), [=] {
    Dice dice(seed);
    const DType dtype = dice.pick({DType::f16, DType::bf16, DType::f32});
    const i64 n = dice.between(1, 40);
    const i64 k = dice.between(1, 700);
    const Placement w_place{dice.between(0, 3), {k + dice.between(0, 9), 1}};
    const Placement q_place{dice.between(0, 3), {k + dice.between(0, 9), 1}};
    return problem(normal_array(dtype, {n, k}, seed, 3), w_place, q_place, {1, {dice.pick<i64>({1, 3, -1})}});
  });
}

/// With a largest value of 127 the scale is 1, so the halves are exact ties.
Problem ties() {
  return problem(Array::generate(DType::f32, {1, 509}, [](i64 i) { return static_cast<double>(i - 254) / 2; }));
}

Problem extremes() {
  const Array w = normal_array(DType::f32, {5, 40}, 2, 1);
  for (i64 k = 0; k < 40; ++k) {
    w.set(k, 0);
    w.set(40 + k, w.get(40 + k) * 1e-12);  // Under the scale's floor.
    w.set(80 + k, w.get(80 + k) * 1e37);
  }
  w.set(3 * 40 + 7, -INFINITY);
  return problem(w);
}

Problem with_nan(bool planted) {
  const Array w = normal_array(DType::bf16, {9, 300}, 3, 1);
  if (planted) w.set(4 * 300 + 299, NAN);
  return problem(w);
}

}  // namespace

Family quantize_weight_family() {
  const auto clean = [] { return with_nan(false); };
  Family family;
  family.cases = {
      named("graph_capture_and_nan", clean, {0, 0, true, [] { return with_nan(true); }}),
      named("ties_to_even", ties),
      named("zeros_tiny_huge_infinite", extremes),
      named("int4.ties_signs_zeros_nan", four_bit_extremes),
      named("int4.g128",
            [] {
              return four_bits(normal_array(DType::bf16, {9, 384}, 4, 0.02), 128);
            }),
      named("int4.g64.misaligned",
            [] {
              return four_bits(normal_array(DType::f16, {7, 202}, 5, 3), 64, {1, {205, 1}});
            }),
      named("threads_and_streams", clean, {8, 2}),
      sized(DType::f16, 33, 1024),
      sized(DType::bf16, 1, 1),
      sized(DType::f32, 3, 7),
      sized(DType::f16, 0, 8),
      sized(DType::f16, 3, 0),
  };
  for (int seed = 0; seed < 6; ++seed) family.cases.push_back(random_case(seed));
  family.cases.push_back(sized(DType::f16, 600000, 8));
  family.cases.back().suite = Suite::full;
  family.cases.back().large = true;
  family.cases.push_back(benchmark(4096, 768, Suite::quick));
  family.cases.push_back(benchmark(14336, 4096, Suite::full));
  family.shape_keys = {"n", "k"};
  family.benchmark = [](const auto& size) { return benchmark(size.at("n"), size.at("k"), Suite::full); };
  return family;
}

}  // namespace anywarp::conformance
