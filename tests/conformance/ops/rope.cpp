#include <algorithm>
#include <anywarp/rope.hpp>
#include <cmath>

#include "core/fail.hpp"
#include "tests/conformance/product.hpp"
#include "tests/conformance/random.hpp"

namespace anywarp::conformance {
namespace {

struct Setup {
  i64 tokens, q_heads, k_heads, size, rotated, table_rows;
  bool interleaved = false;
  std::vector<i64> positions;
  DType half = DType::bf16;
  i64 grain = 0;  // Above 0: random strides, in multiples of this. Otherwise those of a packed qkv.
  i64 nan_at = -1;
  DType index = DType::i32;
  bool half_tables = false;

  bool in_table(i64 row) const { return row >= 0 && row < table_rows; }

  Expected turned(const Array& given, const Array& cos, const Array& sin) const {
    Expected out{std::vector<double>(given.elements()), std::vector<float>(given.elements())};
    given.read(0, given.elements(), out.value.data());
    const i64 pairs = rotated / 2;
    for (i64 vector = 0; vector < tokens * given.shape()[1]; ++vector) {
      const i64 token = vector / given.shape()[1];
      const i64 row = positions.empty() ? token % table_rows : positions[token];
      for (i64 pair = 0; pair < pairs; ++pair) {
        const i64 left = vector * size + (interleaved ? 2 * pair : pair);
        const i64 right = left + (interleaved ? 1 : pairs);
        const double c = in_table(row) ? cos.get(row * pairs + pair) : NAN;
        const double s = in_table(row) ? sin.get(row * pairs + pair) : NAN;
        const auto set = [&](i64 at, double first, double second) {
          out.value[at] = first + second;
          out.slack[at] = static_cast<float>(f32_sum_tolerance * (std::abs(first) + std::abs(second)));
        };
        set(left, given.get(left) * c, -given.get(right) * s);
        set(right, given.get(right) * c, given.get(left) * s);
      }
    }
    return out;
  }

  Problem problem() const {
    const Array q = normal_array(half, {tokens, q_heads, size}, 1, 1);
    const Array k = normal_array(half, {tokens, k_heads, size}, 2, 1);
    if (nan_at >= 0) q.set(nan_at, NAN);
    const Array angles = normal_array(DType::f32, {table_rows, rotated / 2}, 3, 3);
    const DType table = half_tables ? half : DType::f32;
    const Array cos = Array::generate(table, angles.shape(), [&](i64 i) { return std::cos(angles.get(i)); });
    const Array sin = Array::generate(table, angles.shape(), [&](i64 i) { return std::sin(angles.get(i)); });
    Dice dice(size);
    const auto input = [&](const char* name, const Array& values) {
      const Placement packed{0, {(q_heads + 2 * k_heads) * size, size, 1}};
      return Operand::input(name, values,
                            grain > 0                    ? random_placement(dice, values.shape(), grain)
                            : values.shape().rank() == 3 ? packed
                                                         : Placement{});
    };
    Problem made;
    made.operands = {input("q", q), input("k", k), input("cos", cos), input("sin", sin)};
    if (!positions.empty()) {
      made.operands.push_back(Operand::input(
          "positions", Array::generate(index, {tokens}, [&](i64 t) { return static_cast<double>(positions[t]); })));
    }
    const auto bad = std::find_if(positions.begin(), positions.end(), [&](i64 row) { return !in_table(row); });
    if (bad != positions.end()) made.bad_index = fmt::format("positions[{}] is {}", bad - positions.begin(), *bad);
    made.attributes = {{"style", interleaved ? "interleaved" : "half"}};
    made.reference = [setup = *this, q, k, cos, sin] {
      return Expectations{{"q", setup.turned(q, cos, sin)}, {"k", setup.turned(k, cos, sin)}};
    };
    return made;
  }
};

Case named(std::string name, const Setup& setup, Drill drill = {}, Suite suite = Suite::quick) {
  return {std::move(name), &Rope::operation(), [=] { return setup.problem(); },
          suite,           std::move(drill),   suite == Suite::full};
}

Case benchmark(i64 tokens, Suite suite) {
  Case timed = named(fmt::format("rope.t{}", tokens), {tokens, 12, 12, 64, 64, 128}, {}, suite);
  timed.large = true;
  timed.shape = {{"t", tokens}};
  timed.work.bytes = 4.0 * static_cast<double>(tokens) * 24 * 64 + 8 * 128 * 32;
  return timed;
}

Case random_case(int seed, bool other_types) {
  Dice dice(seed);
  const i64 grain = dice.pick<i64>({1, 8});
  const i64 rotated = 2 * grain * dice.between(1, grain == 1 ? 40 : 6);
  Setup setup{
      dice.between(1, 20), dice.between(1, 5), dice.between(0, 3), rotated + grain * dice.between(0, 3), rotated,
      dice.between(1, 12), seed % 2 == 1};
  for (i64 t = dice.flip() ? setup.tokens : 0; t > 0; --t)
    setup.positions.push_back(dice.between(0, setup.table_rows - 1));
  setup.half = dice.pick({DType::f16, DType::bf16});
  setup.grain = grain;
  setup.half_tables = other_types;
  if (other_types) setup.index = DType::i64;
  return named(fmt::format("random.{}{}", other_types ? "i64_and_half_tables." : "", seed), setup);
}

}  // namespace

Family rope_family() {
  const auto at = [](std::vector<i64> positions) { return Setup{3, 2, 1, 32, 32, 9, false, std::move(positions)}; };
  Setup with_nan = at({1, 2, 3});
  with_nan.nan_at = 70;
  // The low words of both are rows of the table.
  Setup wide = at({8, (i64{1} << 32) + 1, 2 - (i64{1} << 32)});
  wide.index = DType::i64;
  Family family;
  family.cases = {
      named("first_call_in_graph", at({1, 2, 3}),
            {0, 0, true,
             [=] {
               return at({8, 2, 0}).problem();
             }}),
      named("nan_stays_in_its_pair", at({1, 2, 3}), {0, 0, false, [=] { return with_nan.problem(); }}),
      named("positions_out_of_range", at({-1, 9, 2147483647})),
      named("i64_positions_do_not_wrap", wide),
      named("one_position_past_the_table", {3, 2, 1, 14, 10, 9, true, {8, 9, 0}}),
      named("threads_and_streams", at({}), {8, 1}),
      named("no_tokens", {0, 2, 1, 32, 32, 9}),
      named("nothing_rotated", {3, 2, 1, 32, 0, 9}),
      named("70000_tokens", {70000, 1, 1, 16, 16, 1000}, {}, Suite::full),
      benchmark(256, Suite::quick),
      benchmark(1024, Suite::full),
  };
  for (int seed = 0; seed < 24; ++seed) family.cases.push_back(random_case(seed, /*other_types=*/seed >= 12));
  family.shape_keys = {"t"};
  family.benchmark = [](const auto& size) { return benchmark(size.at("t"), Suite::full); };
  return family;
}

}  // namespace anywarp::conformance
