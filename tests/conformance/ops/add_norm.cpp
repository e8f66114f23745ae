#include <Eigen/Core>
#include <anywarp/add_norm.hpp>
#include <cmath>

#include "core/fail.hpp"
#include "tests/conformance/product.hpp"
#include "tests/conformance/random.hpp"

namespace anywarp::conformance {
namespace {

constexpr DType f16 = DType::f16, bf16 = DType::bf16, f32 = DType::f32;
using MaybeType = std::optional<DType>;

struct Setup {
  i64 m, d;
  bool layer = true;
  DType x = bf16;
  MaybeType residual;
  MaybeType weight = f32;
  MaybeType bias;
  DType out = f32;
  i64 grain = 0;  // Above 0: random strides, in multiples of this.
  float eps = 1e-5F;
  std::function<double(i64 row, i64 column, double drawn)> value;
  i64 heads = 0;  // Above 0: the rows are this many heads of each token.
  MaybeType gate;
  float weight_offset = 0;

  Expectations reference(const Array& given, const Array& added, const Array& weights, const Array& biases,
                         const Array& gates) const {
    const auto row_of = [&](const Array& array, i64 row) {
      Eigen::ArrayXd values = Eigen::ArrayXd::Zero(d);
      if (array.present()) array.read(row * d, d, values.data());
      return values;
    };
    const Eigen::ArrayXd w = row_of(weights, 0) + (weight ? weight_offset : 1);
    const Eigen::ArrayXd b = row_of(biases, 0);
    const Array sum(x, {m, d});
    Expected result{std::vector<double>(m * d), std::vector<float>(m * d)};
    parallel_ranges(d > 0 ? m : 0, 64, [&](i64 begin, i64 end) {
      for (i64 row = begin; row < end; ++row) {
        const Eigen::ArrayXd exact = row_of(given, row) + row_of(added, row);
        sum.write(row * d, d, exact.data());
        Eigen::ArrayXd z = row_of(sum, row);
        if (layer) z -= z.mean();
        z /= std::sqrt(z.square().mean() + eps);
        Eigen::ArrayXd silu = Eigen::ArrayXd::Ones(d);
        if (gate) silu = row_of(gates, row) / (1 + (-row_of(gates, row)).exp());
        Eigen::Map<Eigen::ArrayXd>(&result.value[row * d], d) = (z * w + b) * silu;
        // The mean is a sum too. Its terms are taken about the mean itself, so a large one earns no allowance.
        Eigen::Map<Eigen::ArrayXf>(&result.slack[row * d], d) =
            (f32_sum_tolerance * ((z.abs() + (layer ? z.abs().mean() : 0)) * w.abs() + b.abs()) * silu.abs())
                .cast<float>();
      }
    });
    Expectations expected;
    expected["out"] = std::move(result);
    if (residual) {
      expected["x"].value.resize(m * d);
      sum.read(0, m * d, expected["x"].value.data());
    }
    return expected;
  }

  Problem problem() const {
    const Dims rows = heads > 0 ? Dims{m / heads, heads, d} : Dims{m, d};
    const Array given = normal_array(x, rows, 1, 1);
    for (i64 i = 0; value && i < m * d; ++i) given.set(i, value(i / d, i % d, given.get(i)));
    const Array added = residual ? normal_array(*residual, rows, 2, 1) : Array();
    const Array weights = weight ? normal_array(*weight, {d}, 3, 1) : Array();
    const Array gates = gate ? normal_array(*gate, rows, 5, 3) : Array();
    const Array biases = bias ? normal_array(*bias, {d}, 4, 1) : Array();
    Dice dice(d);
    const auto place = [&](const Dims& shape) {
      return grain > 0 ? random_placement(dice, shape, grain) : Placement{};
    };
    Problem made;
    made.operands = {Operand::input("x", given, place(rows)), Operand::output("out", out, rows, place(rows))};
    if (weight) made.operands.push_back(Operand::input("weight", weights, place({d})));
    if (gate) made.operands.push_back(Operand::input("gate", gates, place(rows)));
    if (residual) made.operands.push_back(Operand::input("residual", added, place(rows)));
    if (bias) made.operands.push_back(Operand::input("bias", biases, place({d})));
    made.attributes = {{"kind", layer ? "layer" : "rms"},
                       {"eps", fmt::format("{}", eps)},
                       {"weight_offset", fmt::format("{}", weight_offset)}};
    made.reference = [setup = *this, given, added, weights, biases, gates] {
      return setup.reference(given, added, weights, biases, gates);
    };
    return made;
  }
};

Case named(std::string name, const Setup& setup, Drill drill = {}, Suite suite = Suite::quick) {
  return {std::move(name), &AddNorm::operation(), [=] { return setup.problem(); },
          suite,           std::move(drill),      suite == Suite::full};
}

Setup valued(Setup setup, const decltype(Setup::value)& value) {
  setup.value = value;
  return setup;
}

Case benchmark(i64 m, i64 d, bool layer, bool residual, bool bias, Suite suite = Suite::full,
               bool names_width = false) {
  const auto maybe = [](bool present) { return present ? MaybeType(bf16) : std::nullopt; };
  Case timed = named(fmt::format("add_norm.m{}{}.{}{}{}", m, names_width ? fmt::format(".d{}", d) : "",
                                 layer ? "layer" : "rms", residual ? ".residual" : "", bias ? ".bias" : ""),
                     {m, d, layer, bf16, maybe(residual), bf16, maybe(bias), bf16}, {}, suite);
  timed.large = true;
  timed.shape = {{"m", m}, {"d", d}, {"layer", layer ? 1 : 0}, {"residual", residual ? 1 : 0}, {"bias", bias ? 1 : 0}};
  timed.work.bytes = (residual ? 8 : 4) * static_cast<double>(m * d);
  timed.audited = layer && residual && !bias;
  return timed;
}

Setup gated_heads(i64 tokens, i64 heads, i64 d) {
  return {tokens * heads, d, false, bf16, std::nullopt, bf16, std::nullopt, bf16, 0, 1e-6F, {}, heads, bf16};
}

Case gated_benchmark(i64 tokens, i64 heads, i64 d) {
  Case timed = named(fmt::format("add_norm.m{}.h{}.d{}.rms.gate", tokens, heads, d), gated_heads(tokens, heads, d), {},
                     Suite::full);
  timed.shape = {{"m", tokens}, {"h", heads}, {"d", d}, {"layer", 0}, {"residual", 0}, {"bias", 0}};
  timed.work.bytes = 6 * static_cast<double>(tokens * heads * d);
  return timed;
}

Case random_case(int seed) {
  Dice dice(seed);
  const DType half = dice.pick({f16, bf16});
  const auto either = [&] { return dice.pick({half, f32}); };
  const i64 grain = dice.pick<i64>({1, 8, 8});
  Setup setup{dice.between(1, 9), grain * dice.between(1, dice.pick<i64>({30, 600})), dice.flip(), either()};
  if (dice.flip()) setup.residual = dice.pick({half, setup.x});
  setup.weight = either();
  if (dice.flip()) setup.bias = either();
  setup.out = either();
  setup.grain = grain;
  if (seed >= 16) {
    setup.heads = dice.between(1, 5);
    setup.m *= setup.heads;
    setup.d = grain * dice.between(1, dice.pick<i64>({16, 32, 200}));
    if (dice.between(0, 3) > 0) setup.gate = either();
    if (dice.between(0, 3) == 0) setup.weight.reset();
    setup.weight_offset = dice.pick({0.0F, 1.0F});
  }
  return named(fmt::format("random.{}", seed), setup);
}

}  // namespace

Family add_norm_family() {
  const Setup small{5, 72, true, bf16, bf16, bf16, f32, bf16};
  const auto planting = [&](const char* name, double value, bool captured) {
    const Setup then =
        valued(small, [=](i64 row, i64 column, double drawn) { return row == 2 && column == 9 ? value : drawn; });
    return named(name, small, {0, 0, captured, [=] { return then.problem(); }});
  };
  const auto huge_and_tiny = [](i64 row, i64 /*column*/, double drawn) {
    return std::ldexp(drawn, static_cast<int>(40 * row - 115));
  };
  Setup without_eps = valued({7, 200}, huge_and_tiny);
  without_eps.eps = 0;
  Family family;
  family.cases = {
      planting("first_call_in_graph", 3, true),
      planting("nan_stays_in_its_row", NAN, false),
      named("mean_far_from_zero", valued({6, 1000, true, f32}, [](i64 row, i64 /*column*/,
                                                                  double drawn) { return std::pow(20, row) + drawn; })),
      named("one_value_one_step_apart", valued({4, 1000, true, f32},
                                               [](i64 row, i64 column, double /*drawn*/) {
                                                 return 12345677 + 1111 * static_cast<double>(row) +
                                                        (column == 7 ? 1 : 0);
                                               })),
      named("constant_rows", valued({4, 776, true, bf16, std::nullopt, f32, f32},
                                    [](i64 row, i64 /*column*/, double /*drawn*/) {
                                      return std::array{0.0, 3.0, -1e20, 3e38}[row];
                                    })),
      named("huge_and_tiny.layer", valued({7, 200}, huge_and_tiny)),
      named("huge_and_tiny.rms", valued({7, 200, false}, huge_and_tiny)),
      named("huge_and_tiny.heads", valued(gated_heads(2, 3, 128), huge_and_tiny)),
      named("huge_and_tiny.without_eps", without_eps),
      named("squares_past_f16", valued({2, 64, false, f16, std::nullopt, f16, std::nullopt, f16},
                                       [](i64 /*row*/, i64 /*column*/, double drawn) { return 10000 * drawn; })),
      named("threads_and_streams", small, {8, 3}),
      named("70000_rows", {70000, 8, true, f16, f16}, {}, Suite::full),
      benchmark(256, 768, true, true, false, Suite::quick),
      gated_benchmark(8192, 32, 128),
      benchmark(1024, 768, true, true, false),
      benchmark(1024, 768, true, false, false),
      benchmark(1024, 768, true, true, true),
      benchmark(16384, 4096, true, true, false),
      benchmark(16384, 4096, false, false, false),
      benchmark(16384, 4096, false, true, false),
  };
  for (const i64 d : {0, 1, 7, 1024, 4096, 16384, 65536})
    family.cases.push_back(named(fmt::format("width_{}", d), {2, d, true, f16, f16}));
  family.cases.push_back(named("no_rows", {0, 8}));
  for (int seed = 0; seed < 32; ++seed) family.cases.push_back(random_case(seed));
  family.shape_keys = {"m", "d"};
  family.optional_shape_keys = {"h"};
  family.benchmark = [](const auto& size) {
    if (size_or(size, "h", 0) > 0) return gated_benchmark(size.at("m"), size.at("h"), size.at("d"));
    return benchmark(size.at("m"), size.at("d"), false, true, false, Suite::full, true);
  };
  return family;
}

}  // namespace anywarp::conformance
