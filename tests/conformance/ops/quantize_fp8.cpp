#include <anywarp/quantize_fp8.hpp>

#include "core/fail.hpp"
#include "tests/conformance/fp8_values.hpp"
#include "tests/conformance/ops/fp8_blocks.hpp"
#include "tests/conformance/random.hpp"

namespace anywarp::conformance {
namespace {

Problem problem(const Array& x, i64 block_rows, const Placement& x_place = {}, const Placement& q_place = {},
                bool scales_by_column = false) {
  const int rank = x.shape().rank();
  Dims scales = x.shape();
  scales[rank - 2] = blocks_of(scales[rank - 2], block_rows);
  scales[rank - 1] = blocks_of(scales[rank - 1]);
  Problem made;
  made.operands = {
      Operand::input("x", x, x_place), Operand::output("q", DType::fp8, x.shape(), q_place),
      Operand::output("scale", DType::f32, scales, scales_by_column ? Placement::by_column(scales) : Placement{})};
  made.attributes = {{"block_rows", std::to_string(block_rows)}};
  made.reference = [=] {
    const Fp8Blocks blocks = quantize_blocks(RowSource::of(x), x.shape(), block_rows);
    Expectations expected;
    expected["q"] = exactly(blocks.q);
    expected["scale"] = exactly(blocks.scale);
    return expected;
  };
  return made;
}

Case named(std::string name, std::function<Problem()> make, Drill drill = {}) {
  return {std::move(name), &QuantizeFp8::operation(), std::move(make), Suite::quick, std::move(drill)};
}

Case sized(DType dtype, i64 rows, i64 columns, i64 block_rows, Suite suite = Suite::quick) {
  Case made = named(fmt::format("quantize_fp8.r{}.c{}.b{}.{}", rows, columns, block_rows, to_string(dtype)), [=] {
    return problem(normal_array(dtype, {rows, columns}, 1, 1), block_rows, {}, {}, block_rows == 1);
  });
  made.suite = suite;
  made.large = suite == Suite::full;
  return made;
}

Case benchmark(i64 rows, i64 columns, i64 block_rows, Suite suite) {
  Case timed = sized(DType::bf16, rows, columns, block_rows, suite);
  timed.large = true;
  timed.shape = {{"r", rows}, {"c", columns}, {"block_rows", block_rows}};
  timed.work.bytes = 3.0 * static_cast<double>(rows * columns) +
                     4.0 * static_cast<double>(blocks_of(rows, block_rows) * blocks_of(columns));
  return timed;
}

/// With 448 in every block the factor is 1. Each row holds the values of 32 codes, the ties after them, and the
/// floats on either side of each tie.
Problem every_rounding() {
  return problem(
      Array::generate(DType::f32, {9, 128},
                      [](i64 i) -> double {
                        const i64 step = std::min<i64>(i / 128 * 31 + i % 128 / 4, 251);
                        const auto value = [&](i64 code) {
                          return static_cast<double>(ReferenceFp8<false>::of(static_cast<int>(code)));
                        };
                        const double low = value(step % 126);
                        const auto tie = static_cast<float>((low + value(step % 126 + 1)) / 2);
                        const double probes[] = {low, tie, std::nextafter(tie, 0.0F), std::nextafter(tie, 448.0F)};
                        return i % 128 == 127 ? 448 : probes[i % 4] * (step < 126 ? 1 : -1);
                      }),
      1);
}

Problem extremes(i64 block_rows) {
  const Array x = normal_array(DType::f32, {2, 512}, 2, 1);
  for (i64 i = 0; i < x.elements(); ++i) x.set(i, x.get(i) * std::array{0.0, 1e-6, 1e37, 1.0}[i % 512 / 128]);
  x.set(400, -INFINITY);
  return problem(x, block_rows);
}

Problem with_nan(bool planted) {
  const Array x = normal_array(DType::bf16, {9, 300}, 3, 1);
  if (planted) x.set(4 * 300 + 299, NAN);
  return problem(x, 1);
}

Case random_case(int seed) {
  return named(fmt::format("random.{}", seed), [=] {
    Dice dice(seed);
    const DType dtype = dice.pick({DType::f16, DType::bf16, DType::f32});
    const Dims shape{dice.between(1, 3), dice.between(1, 150), dice.between(1, 400)};
    const i64 grain = dice.pick<i64>({1, 8});
    const Placement x_place = random_placement(dice, shape, grain);
    const Placement q_place = random_placement(dice, shape, grain);
    return problem(normal_array(dtype, shape, seed, 3), seed % 2 == 0 ? 1 : 128, x_place, q_place, dice.flip());
  });
}

}  // namespace

Family quantize_fp8_family() {
  const auto clean = [] { return with_nan(false); };
  Family family;
  family.cases = {
      named("graph_capture_and_nan", clean, {0, 0, true, [] { return with_nan(true); }}),
      named("every_rounding", every_rounding),
      named("zeros_tiny_huge_infinite.b1", [] { return extremes(1); }),
      named("zeros_tiny_huge_infinite.b128", [] { return extremes(128); }),
      named("threads_and_streams", clean, {8, 1}),
      sized(DType::f16, 130, 256, 128),
      sized(DType::bf16, 1, 1, 1),
      sized(DType::f32, 0, 8, 128),
      sized(DType::f16, 3, 0, 1),
      sized(DType::f16, 9000000, 8, 1, Suite::full),
      benchmark(1024, 4096, 1, Suite::quick),
      benchmark(16384, 7168, 1, Suite::full),
      benchmark(16384, 7168, 128, Suite::full),
  };
  for (int seed = 0; seed < 6; ++seed) family.cases.push_back(random_case(seed));
  family.shape_keys = {"r", "c", "block_rows"};
  family.benchmark = [](const auto& size) {
    return benchmark(size.at("r"), size.at("c"), size.at("block_rows"), Suite::full);
  };
  return family;
}

}  // namespace anywarp::conformance
