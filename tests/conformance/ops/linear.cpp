#include <anywarp/gated_linear.hpp>
#include <cmath>

#include "core/fail.hpp"
#include "tests/conformance/epilogue.hpp"
#include "tests/conformance/layers.hpp"

namespace anywarp::conformance {
namespace {

constexpr DType f16 = DType::f16, bf16 = DType::bf16, f32 = DType::f32;

struct Setup {
  bool gated;
  DType half;
  i64 m, n, k;
  std::string activation = "gelu";
  std::optional<DType> bias;
  bool wide_output = true;  // f32, whose rounding hides nothing.
  i64 grain = 0;            // Above 0: random strides, in multiples of this.
  std::function<double(char tensor, i64 row, i64 column, double drawn)> value;
  bool one_sign = false;  // Whether `value` is never negative.
  i64 x_stride = 0;       // Above 0: from one row of x to the next.
  bool is_layer = false;  // With kept weights, and a small sample of the reference.

  i64 weight_rows() const { return gated ? 2 * n : n; }
  double flops() const { return 2 * static_cast<double>(m * weight_rows()) * static_cast<double>(k); }

  Array draw(char tensor, i64 rows, double deviation) const {
    Array array = normal_array(half, {rows, k}, tensor, deviation);
    for (i64 i = 0; value && i < array.elements(); ++i) array.set(i, value(tensor, i / k, i % k, array.get(i)));
    return array;
  }

  /// The products of some rows of x, with the allowance of both operands.
  Expected products(const RowSource& x, const RowSource& w) const {
    const std::function<double(double)> allowance = half_allowance(half);
    Expected sums = reference_product(x, w, k, allowance);
    if (one_sign) allow_for_one_sign(sums, k);
    if (!build().platform.flushes_subnormals) return sums;
    const RowSource lost{w.rows, [&](i64 row, double* values) {
                           w.read(row, values);
                           for (i64 i = 0; i < k; ++i)
                             values[i] = allowance(values[i]) - f32_sum_tolerance * std::abs(values[i]);
                         }};
    const Expected more = reference_product(x, lost, k, [](double token) { return std::abs(token); });
    for (std::size_t i = 0; i < sums.slack.size(); ++i) sums.slack[i] += more.slack[i];
    return sums;
  }

  Expectations reference(const Array& x, const Array& w, const Array& biases) const {
    const bool sampled = is_layer || (flops() > 2e10 && !gated && !build().platform.flushes_subnormals);
    std::vector<i64> rows;
    for (i64 row = 0; row < m; ++row) {
      if (!sampled || row < 16 || row >= m - 16 || row % (m / 96 + 1) == 0) rows.push_back(row);
    }
    if (is_layer) rows = sample_of(m, sampled_layer_rows);
    const std::vector<i64> columns = sample_of(n, is_layer ? sampled_layer_columns : n);
    const Epilogue epilogue{{}, biases, {}, activation, gated};
    Expected out = epilogue.reference(RowSource::of(w), 0, columns, [&](const RowSource& weights) {
      return products(RowSource::of(x).picked(rows), weights);
    });
    if (sampled) mark_sampled(out, rows, columns, n);
    Expectations expected;
    expected["out"] = std::move(out);
    return expected;
  }

  Problem problem() const {
    const Array x = draw('x', m, 1);
    const auto draw_w = [&] { return draw('w', weight_rows(), 1.5 / std::sqrt(std::max<i64>(k, 1))); };
    const Array w = is_layer ? kept_weights(fmt::format("{} {}", weight_rows(), k), draw_w) : draw_w();
    const Array biases = bias ? normal_array(*bias, {n}, 3, 1) : Array();
    Dice dice(k);
    const auto place = [&](const Dims& shape) {
      return grain > 0 ? random_placement(dice, shape, grain) : Placement{};
    };
    Problem made;
    made.operands = {Operand::input("x", x, x_stride > 0 ? Placement{0, {x_stride, 1}} : place(x.shape())),
                     Operand::input("w", w, place(w.shape())),
                     Operand::output("out", wide_output ? f32 : half, {m, n}, place({m, n}))};
    if (bias) made.operands.push_back(Operand::input("bias", biases));
    made.attributes = {{"activation", activation}};
    made.reference = [setup = *this, x, w, biases] { return setup.reference(x, w, biases); };
    return made;
  }
};

Case named(std::string name, const Setup& setup, Drill drill = {}, Suite suite = Suite::quick) {
  return {std::move(name),
          setup.gated ? &GatedLinear::operation() : &Linear::operation(),
          [=] { return setup.problem(); },
          suite,
          std::move(drill),
          suite == Suite::full};
}

/// Its 17th token lies 2 GiB after its first.
Setup far_apart(Setup setup) {
  setup.x_stride = i64{1} << 26;
  return setup;
}

Case sized(const Setup& setup, Suite suite = Suite::quick) {
  return named(fmt::format("m{}.n{}.k{}.{}", setup.m, setup.n, setup.k, to_string(setup.half)), setup, {}, suite);
}

Case benchmark(bool gated, const std::string& name, i64 m, i64 n, i64 k, i64 activation, Suite suite = Suite::full) {
  const bool biased = !gated && activation > 0;
  const Setup setup{gated, bf16, m, n, k, activations[activation], biased ? std::optional(bf16) : std::nullopt, false};
  Case timed = named(name, setup, {}, suite);
  timed.large = true;
  timed.shape = {{"m", m}, {gated ? "f" : "n", n}, {"k", k}, {"activation", activation}};
  timed.work = {2 * static_cast<double>((m + setup.weight_rows()) * k + m * n), setup.flops()};
  timed.audited = m != 8192 && n != 768;
  return timed;
}

Case own_shape(bool gated, i64 m, i64 n, i64 k, Suite suite = Suite::full) {
  return benchmark(gated, fmt::format("{}.m{}.{}{}.k{}", gated ? "gated_linear" : "linear", m, gated ? 'f' : 'n', n, k),
                   m, n, k, gated ? 4 : 0, suite);
}

void add_layers(Family& family, bool gated, const std::vector<Layer>& layers) {
  for (const Layer& layer : layers) {
    Setup setup{gated, bf16, layer.m, gated ? layer.n / 2 : layer.n, layer.k, gated ? "silu" : "none", {}, false};
    setup.is_layer = true;
    Case timed = own_shape(gated, setup.m, setup.n, setup.k);
    timed.make = [=] { return setup.problem(); };
    family.cases.push_back(as_layer(timed, gated ? "gated" : "bf16", layer));
  }
}

Case random_case(bool gated, int seed) {
  Dice dice(seed + (gated ? 1000 : 0));
  Setup setup{gated,
              dice.pick({f16, bf16}),
              dice.between(1, dice.pick<i64>({4, 20, 140})),
              dice.between(1, 150),
              dice.between(1, 400),
              activations[seed % 5]};
  if (!gated && dice.flip()) setup.bias = dice.pick({setup.half, f32});
  setup.wide_output = dice.flip();
  setup.grain = dice.pick<i64>({1, 8, 8});
  Case made = named(fmt::format("random.{}", seed), setup);
  made.suite = seed < 6 ? Suite::quick : Suite::full;
  return made;
}

std::vector<Case> checks(bool gated) {
  const auto valued = [&](Setup setup, const decltype(Setup::value)& value) {
    setup.value = value;
    return setup;
  };
  const Setup small{gated, bf16, 9, 24, 144, "silu", std::nullopt, false};
  const auto planting = [&](const char* name, double value, bool captured) {
    const Setup then = valued(small, [=](char tensor, i64 row, i64 column, double drawn) {
      return tensor == 'x' && row == 3 && column == 130 ? value : drawn;
    });
    return named(name, small, {0, 0, captured, [=] { return then.problem(); }});
  };
  const auto one_sign = [&](DType half, i64 m, i64 n, i64 k, const decltype(Setup::value)& value) {
    Setup setup = valued({gated, half, m, n, k, "none"}, value);
    setup.one_sign = true;
    return setup;
  };
  const auto uniform = [](char tensor, i64 /*row*/, i64 /*column*/, double drawn) {
    return tensor == 'x' ? uniform_of(drawn) : std::fmod(1e4 * std::abs(drawn), 1);
  };
  std::vector<Case> cases{
      // First, so that its capture holds the process's first launch of each variant.
      planting("first_call_in_graph", -2, true),
      planting("nan_stays_in_its_row", NAN, false),
      named("bf16_wide_range", valued({gated, bf16, 6, 20, 320, "none"},
                                      [](char tensor, i64 row, i64 column, double drawn) {
                                        return std::ldexp(
                                            drawn,
                                            static_cast<int>(tensor == 'x' ? 70 + 4 * row + column / 100 : -100 + row));
                                      })),
      named("narrowed_after_the_activation", valued({gated, f16, 1, 1, 1024, "silu", std::nullopt, false},
                                                    [](char tensor, i64 /*row*/, i64 /*column*/, double /*drawn*/) {
                                                      return tensor == 'x' ? 8 : -127;
                                                    })),
      named("one_sign", one_sign(f16, 2, 8, 1024, uniform)),
      named("one_sign.k16384.f16", one_sign(f16, 130, 136, 16384, uniform), {}, Suite::full),
      named("one_sign.k16384.bf16", one_sign(bf16, 3, 136, 16384, uniform), {}, Suite::full),
      // Hopper drops each term whole, which is as near the bound as it comes.
      named("small_terms_after_a_large_one",
            one_sign(bf16, 2, 8, 16384,
                     [](char tensor, i64 /*row*/, i64 column, double /*drawn*/) {
                       return tensor == 'w' || column == 0 ? 1 : 0x1.fep-26;
                     }),
            {}, Suite::full),
      named("rows_past_32_bit_offsets", far_apart({gated, bf16, 17, 8, 256}), {}, Suite::full),
      named("same_bits_20_times", {gated, f16, 2, 9, 80}, {1, 20}),
      named("threads_and_streams", {gated, f16, 2, 9, 80}, {8, 1}),
      // Hopper's last tile moves back over its neighbour, and both must then add K's splits in one order.
      named("split_k_in_overlapping_tiles", {gated, bf16, 80, 8, 1536}),
      sized({gated, f16, 0, 8, 8}),
      sized({gated, f16, 2, 0, 8}),
      sized({gated, bf16, 2, 5, 0, "gelu", gated ? std::nullopt : std::optional(f32)}),
      sized({gated, bf16, 17, 33, 7}),
      sized({gated, f16, 3, 40, 1352}),
      // A warp of the pipelined GEMV goes on from one piece to the next, and the last piece is short.
      sized({gated, f16, 2, 12 * (gated ? 1 : 2), 5152, "silu", gated ? std::nullopt : std::optional(f16)}),
      sized({gated, bf16, 131, gated ? 136 : 264, 200, "gelu", std::nullopt, false}),
      sized({gated, bf16, 17, 50257, 72}, Suite::full),
      sized({gated, f16, 70000, 24, 48}, Suite::full),
      sized({gated, f16, 1100, 4104, 1040, "gelu_tanh", std::nullopt, false}, Suite::full),
      sized({gated, bf16, 1, gated ? 70000 : 140000, 16384}, Suite::full),
      named("pipeline_races", {gated, bf16, 600, 9000, 256, "relu", std::nullopt, false},
            {2, build().platform.has_gpu() ? 1000 : 2}, Suite::full),
  };
  // Here a split that left half of the SMs to the next launch would pay only with constant weights. Large cases do not
  // run with those.
  cases.push_back(named("split_k_and_constant_weights", {gated, bf16, 2, gated ? 320 : 640, 2944}));
  cases.back().suite = Suite::full;
  // With K = 1 the sums are exact, so these hold each curve itself to the bound, from -16 to 16 and far beyond.
  for (const std::string activation : activations) {
    cases.push_back(
        named("curve." + activation,
              valued({gated, bf16, 3, 128, 1, activation}, [](char tensor, i64 row, i64 /*column*/, double /*drawn*/) {
                return tensor == 'x' ? std::array{1.0, 0.21875, 1e15}[row] : static_cast<double>(row % 128 - 64) / 4;
              })));
  }
  for (int seed = 0; seed < 40; ++seed) cases.push_back(random_case(gated, seed));
  return cases;
}

}  // namespace

Family linear_family() {
  Family family{checks(false), {"m", "n", "k"}, [](const auto& size) {
                  return own_shape(false, size.at("m"), size.at("n"), size.at("k"));
                }};
  family.cases.insert(
      family.cases.end(),
      {own_shape(false, 256, 768, 768, Suite::quick), benchmark(false, "linear.n2304.none", 1024, 2304, 768, 0),
       benchmark(false, "linear.n768.gelu", 1024, 768, 768, 2),
       benchmark(false, "linear.n3072.relu", 1024, 3072, 768, 1), own_shape(false, 1, 14336, 4096),
       own_shape(false, 16, 14336, 4096), own_shape(false, 4096, 4096, 4096), own_shape(false, 8192, 8192, 8192)});
  // Qwen3.6-35B-A3B's router, and its shared expert's gate and up projections.
  for (const auto& layers : {served_layer(256, 2048), served_layer(1024, 2048), common_layers()})
    add_layers(family, false, layers);
  return family;
}

Family gated_linear_family() {
  Family family{checks(true), {"m", "f", "k"}, [](const auto& size) {
                  return own_shape(true, size.at("m"), size.at("f"), size.at("k"));
                }};
  family.cases.insert(family.cases.end(), {own_shape(true, 256, 384, 768, Suite::quick),
                                           benchmark(true, "gated_linear.f1152.gelu", 1024, 1152, 768, 2)});
  for (const auto& layers : {served_layer(1024, 2048), served_layer(28672, 4096)}) add_layers(family, true, layers);
  return family;
}

}  // namespace anywarp::conformance
