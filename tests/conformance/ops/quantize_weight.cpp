#include <anywarp/quantize_weight.hpp>
#include <cmath>

#include "core/fail.hpp"
#include "tests/conformance/case.hpp"
#include "tests/conformance/fp8_values.hpp"
#include "tests/conformance/ops/int8_rows.hpp"
#include "tests/conformance/random.hpp"

namespace anywarp::conformance {
namespace {

using Values = Eigen::Map<Eigen::ArrayXd>;

struct Mode {
  std::string format;
  i64 group_size;  // 0 for a row, in 8 bits.
  DType q, scale;

  bool is_int4() const { return q == DType::u8; }
  bool is_nvfp4() const { return scale == DType::fp8; }
  i64 per_byte() const { return group_size == 0 ? 1 : 2; }
  i64 groups(i64 k) const { return group_size == 0 ? 1 : (k + group_size - 1) / group_size; }
  Dims scale_shape(i64 n, i64 k) const { return group_size == 0 ? Dims{n} : Dims{n, groups(k)}; }
  std::string name() const {
    return group_size == 0 ? "quantize8" : is_int4() ? fmt::format("int4.g{}", group_size) : format;
  }
};

Mode int8() { return {"int", 0, DType::i8, DType::f32}; }
Mode int4(i64 group_size) { return {"int", group_size, DType::u8, DType::f32}; }
Mode mxfp4() { return {"mxfp4", 32, DType::fp4, DType::e8m0}; }
Mode nvfp4() { return {"nvfp4", 16, DType::fp4, DType::fp8}; }

/// Each step is rounded to float, as the contract has it.
double single(double value) { return static_cast<float>(value); }

// Each of these replaces a group's values by their codes, and returns its scale as the output holds it.

double quantize_int4(Values values, double& zero) {
  const double low = std::min(values.minCoeff<Eigen::PropagateNaN>(), 0.0);
  const double high = std::max(values.maxCoeff<Eigen::PropagateNaN>(), 0.0);
  const double scale = std::max(single(single(high - low) / 15), single(1e-12));
  const auto steps = [&](double value) { return std::isfinite(scale) ? std::rint(single(value / scale)) : 0; };
  zero = steps(-low);
  for (double& value : values) value = std::clamp(steps(value) + zero, 0.0, 15.0);
  return scale;
}

constexpr std::array<double, 8> e2m1_values{0, 0.5, 1, 1.5, 2, 3, 4, 6};

void to_e2m1(Values values, double divisor) {
  for (double& value : values) {
    const double size = single(std::abs(value) / divisor);
    int code = 0;
    for (; code < 7; ++code) {
      const double middle = (e2m1_values[code] + e2m1_values[code + 1]) / 2;
      if (size < middle || (size == middle && code % 2 == 0)) break;
    }
    value = std::isnan(divisor) ? 0 : code + (std::signbit(value) ? 8 : 0);
  }
}

double quantize_mxfp4(const Values& values) {
  const bool finite = values.isFinite().all();
  const int exponent = finite ? std::ilogb(std::max(values.abs().maxCoeff(), 0x1p-125)) - 2 : 128;
  to_e2m1(values, finite ? std::ldexp(1.0, exponent) : NAN);
  return exponent + 127;
}

double quantize_nvfp4(const Values& values, double tensor_scale) {
  const double wanted = std::max(single(values.abs().maxCoeff() / single(6 * tensor_scale)), 0x1p-9);
  const double scale = values.isFinite().all() ? static_cast<double>(ReferenceFp8<false>(wanted)) : NAN;
  to_e2m1(values, single(scale * tensor_scale));
  return scale;
}

/// Calls `function(row, group, values)`, and then `finish(row, values)` with the whole row.
template <class Function, class Finish>
void for_each_group(const Array& w, const Mode& mode, Function function, Finish finish) {
  const i64 k = w.shape()[1];
  const i64 size = mode.group_size == 0 ? k : mode.group_size;
  parallel_ranges(w.shape()[0], 64, [&](i64 begin, i64 end) {
    std::vector<double> values(k);
    for (i64 row = begin; row < end; ++row) {
      w.read(row * k, k, values.data());
      for (i64 group = 0; group < mode.groups(k); ++group)
        function(row, group, Values(values.data() + group * size, std::min(size, k - group * size)));
      finish(row, values);
    }
  });
}

double tensor_scale_of(const Array& w) {
  std::vector<double> largest(w.shape()[0] + 1);
  const auto note = [&](i64 row, i64 /*group*/, const Values& values) {
    if (values.isFinite().all()) largest[row] = std::max(largest[row], values.abs().maxCoeff());
  };
  for_each_group(w, nvfp4(), note, [](i64 /*row*/, const auto& /*values*/) {});
  return std::max(single(*std::max_element(largest.begin(), largest.end()) / 2688), single(1e-12));
}

Expectations reference(const Array& w, const Mode& mode) {
  const i64 n = w.shape()[0];
  const i64 bytes = w.shape()[1] / mode.per_byte();
  const i64 groups = mode.groups(w.shape()[1]);
  const double tensor_scale = mode.is_nvfp4() ? tensor_scale_of(w) : 1;
  std::vector<double> q(n * bytes);
  std::vector<double> scale(n * groups);
  std::vector<double> zero(n * groups);
  const auto quantize = [&](i64 row, i64 group, Values values) {
    const i64 at = row * groups + group;
    scale[at] = mode.group_size == 0 ? quantize_row(values.data(), values.size())
                : mode.is_int4()     ? quantize_int4(values, zero[at])
                : mode.is_nvfp4()    ? quantize_nvfp4(values, tensor_scale)
                                     : quantize_mxfp4(values);
  };
  for_each_group(w, mode, quantize, [&](i64 row, const std::vector<double>& codes) {
    for (i64 i = 0; i < bytes; ++i)
      q[row * bytes + i] = mode.per_byte() == 1 ? codes[i] : codes[2 * i] + 16 * codes[2 * i + 1];
  });
  Expectations expected;
  expected["q"].value = std::move(q);
  expected["scale"].value = std::move(scale);
  if (mode.is_int4()) expected["zero"].value = std::move(zero);
  if (mode.is_nvfp4()) expected["channel_scale"].value.assign(n, tensor_scale);
  return expected;
}

struct Placements {
  Placement w, q, scale, channel_scale;
};

Problem problem(const Array& w, const Mode& mode, const Placements& place = {}) {
  const i64 n = w.shape()[0];
  const i64 k = w.shape()[1];
  Problem made;
  made.operands = {Operand::input("w", w, place.w), Operand::output("q", mode.q, {n, k / mode.per_byte()}, place.q),
                   Operand::output("scale", mode.scale, mode.scale_shape(n, k), place.scale)};
  made.attributes = {{"format", mode.format}};
  if (mode.is_int4()) {
    made.operands.push_back(Operand::output("zero", DType::u8, mode.scale_shape(n, k)));
    made.attributes = {{"bits", "4"}, {"group_size", std::to_string(mode.group_size)}};
  }
  if (mode.is_nvfp4()) made.operands.push_back(Operand::output("channel_scale", DType::f32, {n}, place.channel_scale));
  made.reference = [=] { return reference(w, mode); };
  return made;
}

Case named(std::string name, std::function<Problem()> make, Drill drill = {}) {
  return {std::move(name), &QuantizeWeight::operation(), std::move(make), Suite::quick, std::move(drill)};
}

Case sized(const Mode& mode, DType dtype, i64 n, i64 k) {
  return named(fmt::format("{}.n{}.k{}.{}", mode.name(), n, k, to_string(dtype)), [=] {
    return problem(normal_array(dtype, {n, k}, 1, 0.02), mode);
  });
}

Case large(Case made, Suite suite = Suite::full) {
  made.suite = suite;
  made.large = true;
  return made;
}

Case benchmark(const Mode& mode, i64 n, i64 k, Suite suite) {
  Case timed = large(sized(mode, DType::bf16, n, k), suite);
  timed.shape = {{"n", n}, {"k", k}};
  if (mode.group_size != 0) timed.shape.insert(timed.shape.end(), {{"bits", 4}, {"group_size", mode.group_size}});
  if (mode.q == DType::fp4) timed.shape.emplace_back("float", 1);
  // No code of NVFP4 is known until all of w has been seen, so it is read twice.
  const i64 read = mode.is_nvfp4() ? 4 * k : 2 * k;
  const i64 scales = mode.groups(k) * (size_of(mode.scale) + (mode.is_int4() ? 1 : 0)) + (mode.is_nvfp4() ? 4 : 0);
  const i64 row_bytes = read + k / mode.per_byte() + scales;
  timed.work.bytes = static_cast<double>(n) * static_cast<double>(row_bytes);
  return timed;
}

Case random_case(const Mode& mode, int seed) {
  return named(fmt::format("{}.random.{}", mode.name(), seed), [=] {
    Dice dice(seed);
    const DType dtype = std::array{DType::f16, DType::bf16, DType::f32}[seed % 3];
    const i64 n = dice.between(1, 40);
    const i64 bytes = dice.between(1, 700 / mode.per_byte());
    const i64 k = bytes * mode.per_byte();
    const Placement w_place{dice.between(0, 3), {k + dice.between(0, 9), 1}};
    const Placement q_place{dice.between(0, 3), {bytes + dice.between(0, 9), 1}};
    const Placement by_row{1, {dice.pick<i64>({1, 3, -1})}};
    const Placement scale_place = mode.group_size == 0 ? by_row : Placement::by_column(mode.scale_shape(n, k));
    return problem(normal_array(dtype, {n, k}, seed, 3), mode, {w_place, q_place, scale_place, by_row});
  });
}

/// With a largest value of 127 the scale is 1, so the halves are exact ties.
Problem ties() {
  const auto half_steps = [](i64 i) { return static_cast<double>(i - 254) / 2; };
  return problem(Array::generate(DType::f32, {1, 509}, half_steps), int8());
}

/// Rows of ties, of one sign, of zeros, and with a NaN.
Problem int4_ties() {
  const auto value = [](i64 i) {
    const double tie = static_cast<double>(i % 31) / 2;
    return std::array<double, 5>{tie - 6, tie + 1, -tie, 0, i % 62 == 40 ? NAN : tie}[i / 62];
  };
  return problem(Array::generate(DType::f32, {5, 62}, value), int4(32));
}

/// Every eighth from -7.875 to 7.875, and -0, times powers of two; each run of 16 starts with a 6. That has each tie,
/// and what saturates. NVFP4's scales are those powers too, from a tensor scale of 1, wherever 6 is the largest.
Problem fp4_ties(const Mode& mode) {
  const Array w = Array::generate(DType::bf16, {6, 144}, [](i64 i) {
    const i64 step = i % 144 / 16 * 15 + i % 16 - 1;
    const double eighths = step < 127 ? static_cast<double>(step - 63) : -0.0;
    return std::ldexp(i % 16 == 0 ? 6 : eighths / 8, static_cast<int>(i / 144 * 3) - 9);
  });
  w.set(w.elements() - 1, 2688);
  return problem(w, mode);
}

/// Quotients within a few last bits of a tie, for scales of many mantissas: a division that is not exact fails.
Problem near_ties(const Mode& mode) {
  constexpr i64 n = 64;
  constexpr i64 k = 512;
  const Array w(DType::f32, {n, k});
  const i64 size = mode.group_size == 0 ? k : mode.group_size;
  Dice dice(7);
  for (i64 first = 0; first < n * k; first += size) {
    const int fp8_code = first == 0 ? 0x7e : static_cast<int>(dice.between(1, 0x7e));
    const double step = mode.is_nvfp4()        ? static_cast<double>(ReferenceFp8<false>::of(fp8_code)) * 0.0123
                        : mode.q == DType::fp4 ? std::ldexp(1.0, fp8_code - 64)
                                               : static_cast<double>(dice.between(1, 1 << 24)) * 1e-9;
    const i64 top = mode.q == DType::fp4 ? 6 : mode.is_int4() ? 15 : 127;
    w.set(first, step * static_cast<double>(top));
    for (i64 i = 1; i < size; ++i) {
      const i64 code = dice.between(0, mode.q == DType::fp4 ? 6 : top - 1);
      const double tie =
          mode.q == DType::fp4 ? (e2m1_values[code] + e2m1_values[code + 1]) / 2 : static_cast<double>(code) + 0.5;
      w.set(first + i, step * tie * (1 + static_cast<double>(dice.between(-3, 3)) * 0x1p-24));
    }
  }
  return problem(w, mode);
}

/// Rows of zeros, under the least scale, subnormal, and with each value that is not finite; and one times `factor`.
Problem extremes(const Mode& mode, DType dtype, double factor) {
  constexpr i64 k = 160;
  const Array w = normal_array(dtype, {9, k}, 2, 1);
  const std::array<double, 5> factors{0, dtype == DType::f16 ? 1e-4 : 1e-12, dtype == DType::f16 ? 1e-6 : 1e-38, factor,
                                      1};
  for (i64 i = 0; i < w.elements(); ++i) w.set(i, w.get(i) * factors[std::min<i64>(i / k, 4)]);
  w.set(4 * k + 7, -INFINITY);
  w.set(5 * k + 30, INFINITY);
  w.set(6 * k + 131, NAN);
  w.set(7 * k + 64, -NAN);
  w.set(7 * k + 65, 1e4);  // NVFP4's tensor scale leaves it out, with its group.
  return problem(w, mode);
}

/// The range of a group overflows.
Problem widest(const Mode& mode) {
  const Array w = normal_array(DType::f32, {2, 64}, 2, 5e37);
  w.set(0, largest_value(DType::f32));
  w.set(1, -largest_value(DType::f32));
  return problem(w, mode);
}

Problem with_nan(const Mode& mode, bool planted) {
  const Array w = normal_array(DType::bf16, {9, 300}, 3, 1);
  if (planted) w.set(4 * 300 + 299, NAN);
  return problem(w, mode);
}

void add_cases_of(const Mode& mode, std::vector<Case>& cases) {
  const auto add = [&](const char* name, std::function<Problem()> make, Drill drill = {}) {
    cases.push_back(named(mode.name() + "." + name, std::move(make), std::move(drill)));
  };
  const auto clean = [=] { return with_nan(mode, false); };
  add("graph_capture_and_nan", clean, {0, 0, true, [=] { return with_nan(mode, true); }});
  add("threads_and_streams", clean, {8, 2});
  add("near_ties", [=] { return near_ties(mode); });
  add("zeros_tiny_huge_infinite", [=] { return extremes(mode, DType::f32, 1e37); });
  add("zeros_tiny_infinite.bf16", [=] { return extremes(mode, DType::bf16, 1e-3); });
  add("zeros_tiny_infinite.f16", [=] { return extremes(mode, DType::f16, 1e-3); });
  add("widest", [=] { return widest(mode); });
  add("all_zeros", [=] { return problem(Array::filled(DType::f16, {2, 64}, 0), mode); });
  // Rows for one warp, for several, and longer than a block's registers.
  cases.insert(cases.end(), {sized(mode, DType::f16, 33, 1024), sized(mode, DType::bf16, 3, 4112),
                             sized(mode, DType::bf16, 2, 16400), sized(mode, DType::f32, 2, 16390),
                             sized(mode, DType::bf16, 1, mode.per_byte()), sized(mode, DType::f16, 0, 8),
                             sized(mode, DType::f16, 3, 0), large(sized(mode, DType::f16, 600000, 8))});
  for (int seed = 0; seed < 6; ++seed) cases.push_back(random_case(mode, seed));
}

Mode mode_of(const std::map<std::string, i64>& size) {
  const i64 bits = size_or(size, "bits", 8);
  const bool is_float = size_or(size, "float", 0) != 0;
  const i64 group_size = size_or(size, "group_size", bits == 8 ? 0 : is_float ? 32 : 128);
  if (bits == 8 && !is_float && group_size == 0) return int8();
  if (bits == 4 && !is_float && group_size != 0) return int4(group_size);
  if (bits == 4 && (group_size == 32 || group_size == 16)) return group_size == 32 ? mxfp4() : nvfp4();
  fail("shape: quantize_weight makes 8-bit integers by rows, 4-bit ones in groups, and fp4 in groups of 32 or 16");
}

}  // namespace

Family quantize_weight_family() {
  Family family;
  family.cases = {
      named("ties_to_even", ties),
      named("int4.ties_signs_zeros_nan", int4_ties),
      named("mxfp4.ties", [] { return fp4_ties(mxfp4()); }),
      named("nvfp4.ties", [] { return fp4_ties(nvfp4()); }),
      sized(int8(), DType::f32, 3, 7),
      sized(int4(64), DType::bf16, 9, 336),
      random_case(int4(64), 6),
      sized(nvfp4(), DType::bf16, 1100, 16),
      benchmark(int8(), 4096, 768, Suite::quick),
  };
  for (const Mode& mode : {int8(), int4(32), int4(128), mxfp4(), nvfp4()}) {
    add_cases_of(mode, family.cases);
    family.cases.push_back(benchmark(mode, 14336, 4096, Suite::full));
  }
  family.shape_keys = {"n", "k"};
  family.optional_shape_keys = {"bits", "group_size", "float"};
  family.benchmark = [](const auto& size) { return benchmark(mode_of(size), size.at("n"), size.at("k"), Suite::full); };
  return family;
}

}  // namespace anywarp::conformance
