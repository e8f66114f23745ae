#include <algorithm>
#include <anywarp/sample.hpp>
#include <cmath>
#include <numeric>

#include "core/fail.hpp"
#include "tests/conformance/neighbours.hpp"

namespace anywarp::conformance {
namespace {

constexpr DType f16 = DType::f16, bf16 = DType::bf16, f32 = DType::f32;

struct Row {
  float temperature = 1;
  i64 top_k = 0;
  float top_p = 1, min_p = 0;
  float uniform = -1;  // Drawn if negative.
};

/// A row's distribution, by a plain sort.
class Sorted {
 public:
  Sorted(std::vector<double> logits, const Row& row) : logits_(std::move(logits)), row_(row) {
    for (double& logit : logits_) logit = std::isnan(logit) ? -INFINITY : logit;
    order_ = logits_;
    std::sort(order_.begin(), order_.end(), std::greater<>());
  }

  /// With top_p, min_p and uniform each moved by a share of the whole mass.
  i64 token(double filters_moved = 0, double uniform_moved = 0) const {
    if (row_.temperature == 0 || order_[0] == -INFINITY)
      return std::find(logits_.begin(), logits_.end(), order_[0]) - logits_.begin();
    const auto size = static_cast<i64>(order_.size());
    double least = order_[(row_.top_k > 0 ? std::min(row_.top_k, size) : size) - 1];
    const double whole = mass_from(least);
    double so_far = 0;
    for (i64 i = 0; row_.top_p < 1 && i < size && order_[i] > least; ++i) {
      so_far += weight(order_[i]);
      if (so_far >= (row_.top_p + filters_moved) * whole) least = order_[i];
    }
    for (i64 i = 1; i < size && order_[i] >= least; ++i) {
      if (order_[i] < order_[0] && weight(order_[i]) < row_.min_p * (1 - filters_moved)) least = order_[i - 1];
    }
    const double target = std::max(row_.uniform + uniform_moved, 0.0) * mass_from(least);
    i64 last = 0;
    so_far = 0;
    for (i64 i = 0; i < size && so_far <= target; ++i) {
      if (logits_[i] < least || weight(logits_[i]) == 0) continue;
      so_far += weight(logits_[i]);
      last = i;
    }
    return last;
  }

  /// Whether f32's rounding cannot change the result.
  bool is_clear() const {
    constexpr double margin = 0x1p-20;
    const i64 own = token();
    return token(margin, margin) == own && token(margin, -margin) == own && token(-margin, margin) == own &&
           token(-margin, -margin) == own;
  }

  void set_uniform(float uniform) { row_.uniform = uniform; }

 private:
  double weight(double logit) const {
    return logit == order_[0] ? 1 : std::exp((logit - order_[0]) / row_.temperature);
  }
  double mass_from(double least) const {
    double mass = 0;
    for (std::size_t i = 0; i < order_.size() && order_[i] >= least; ++i) mass += weight(order_[i]);
    return mass;
  }

  std::vector<double> logits_, order_;
  Row row_;
};

struct Setup {
  i64 vocabulary;
  std::vector<Row> rows;
  DType type = f32;
  double deviation = 4;
  std::function<double(i64 row, i64 token, double drawn)> value;
  i64 grain = 0;  // Above 0: random strides, in multiples of this.

  /// The tokens must be met exactly, so a row's uniform is drawn again while it is too near the edge of a token.
  Problem problem() const {
    const auto count = static_cast<i64>(rows.size());
    const Array logits = normal_array(type, {count, vocabulary}, 1, deviation);
    for (i64 i = 0; value && i < logits.elements(); ++i)
      logits.set(i, value(i / vocabulary, i % vocabulary, logits.get(i)));
    std::vector<Row> own = rows;
    Expected tokens{std::vector<double>(count)};
    parallel_ranges(count, 1, [&](i64 begin, i64 end) {
      for (i64 row = begin; row < end; ++row) {
        std::vector<double> values(vocabulary);
        logits.read(row * vocabulary, vocabulary, values.data());
        Sorted sorted(std::move(values), rows[row]);
        Dice dice(row);
        for (int attempt = 0; rows[row].uniform < 0 && (attempt == 0 || !sorted.is_clear()); ++attempt) {
          if (attempt == 100) fail("row {} of this case has no clear result", row);
          sorted.set_uniform(own[row].uniform = static_cast<float>(dice.between(0, (1 << 24) - 1)) * 0x1p-24F);
        }
        tokens.value[row] = static_cast<double>(sorted.token());
      }
    });

    Dice dice(vocabulary);
    Problem made;
    made.operands = {
        Operand::input("logits", logits, grain > 0 ? random_placement(dice, logits.shape(), grain) : Placement{}),
        Operand::output("tokens", DType::i32, {count})};
    const auto add = [&](const char* name, DType dtype, auto field) {
      if (count > 0 && std::all_of(own.begin(), own.end(), [&](const Row& row) { return row.*field == Row{}.*field; }))
        return;
      const Array values =
          Array::generate(dtype, {count}, [&](i64 row) { return static_cast<double>(own[row].*field); });
      made.operands.push_back(Operand::input(name, values, grain == 1 ? Placement{1, {2}} : Placement{}));
    };
    add("uniform", f32, &Row::uniform);
    add("temperature", f32, &Row::temperature);
    add("top_k", vocabulary % 2 == 0 ? DType::i32 : DType::i64, &Row::top_k);
    add("top_p", f32, &Row::top_p);
    add("min_p", f32, &Row::min_p);
    made.reference = [tokens] { return Expectations{{"tokens", tokens}}; };
    return made;
  }
};

Case named(std::string name, const Setup& setup, Drill drill = {}, Suite suite = Suite::quick) {
  return {std::move(name), &Sample::operation(), [=] { return setup.problem(); },
          suite,           std::move(drill),     suite != Suite::quick};
}

/// One row of logits under these settings, at uniforms from 0 to the last below 1.
Setup swept(const std::vector<double>& logits, Row row) {
  Setup setup{static_cast<i64>(logits.size())};
  for (const float uniform : {0.0F, 0.15F, 0.45F, 0.7F, 0x1.fffffep-1F}) {
    row.uniform = uniform;
    setup.rows.push_back(row);
  }
  setup.value = [=](i64 /*row*/, i64 token, double /*drawn*/) { return logits[token]; };
  return setup;
}

Case benchmark(i64 rows, i64 vocabulary, i64 top_k, Suite suite) {
  Case timed = named(fmt::format("sample.b{}.vocab{}.f32.{}topp0.95", rows, vocabulary,
                                 top_k > 0 ? fmt::format("topk{}.", top_k) : ""),
                     {vocabulary, std::vector<Row>(rows, {1, top_k, 0.95F})}, {}, suite);
  timed.large = true;
  timed.shape = {{"b", rows}, {"vocab", vocabulary}, {"top_k", top_k}};
  timed.work.bytes = 4 * static_cast<double>(rows * vocabulary);
  return timed;
}

Case random_case(int seed) {
  Dice dice(seed);
  Setup setup{dice.between(1, dice.pick<i64>({40, 3000, 40000})), std::vector<Row>(4), dice.pick({f16, bf16, f32}),
              dice.pick({0.3, 2.0, 8.0})};
  for (Row& row : setup.rows) {
    row = {dice.pick({0.3F, 1.0F, 1.0F, 1.7F}), dice.pick<i64>({0, 0, 1, 5, 50, 2000}),
           dice.pick({1.0F, 0.3F, 0.9F, 0.99F}), dice.pick({0.0F, 0.0F, 0.02F})};
  }
  setup.grain = dice.pick<i64>({1, 8});
  return named(fmt::format("random.{}", seed), setup);
}

}  // namespace

Family sample_family() {
  const std::vector<Row> filters{{}, {0}, {1, 7}, {1, 0, 0.8F}, {1, 0, 1, 0.1F}, {0.7F, 40, 0.9F, 0.01F}};
  const auto valued = [&](i64 vocabulary, const decltype(Setup::value)& value) {
    return Setup{vocabulary, filters, f32, 4, value};
  };
  const Setup small{300, filters};
  const Setup nan_row = valued(300, [](i64 row, i64 /*token*/, double drawn) { return row == 2 ? NAN : drawn; });
  const std::vector<double> ties{1, 3, 2, 2, 0, 2, 3};
  Family family;
  family.cases = {
      named("first_call_in_graph", small, {0, 0, true, [=] { return nan_row.problem(); }}),
      named("tiny_top_p", swept({std::log(0.2), std::log(0.5), std::log(0.3)}, {1, 0, 1e-8F})),
      named("zero_top_p", swept(ties, {1, 0, 0})),
      named("ties.top_k", swept(ties, {1, 3})),
      named("ties.top_p", swept(ties, {1, 0, 0.7F})),
      named("ties.greedy", swept(ties, {0})),
      named("min_p_above_1", swept(ties, {1, 0, 1, 2})),
      named("both_zeros", swept({-0.0, -1, 0.0, 1}, {1, 2})),
      named("infinite_logits", swept({3, INFINITY, NAN, INFINITY, -INFINITY}, {1, 3, 0.9F})),
      named("fewer_finite_than_top_k", swept({-INFINITY, 1, NAN, 2, -INFINITY}, {1, 4})),
      named("extreme_logits", swept({-3e38, 3e38, 0, 3e38}, {1, 3, 0.9F})),
      named("tiny_temperature", swept(ties, {1e-40F, 0, 0.9F})),
      named("huge_temperature", swept(ties, {1e30F, 3, 0.95F})),
      named("nothing_but_nan",
            valued(100, [](i64 row, i64 /*token*/, double /*drawn*/) { return row % 2 == 0 ? NAN : -INFINITY; })),
      named("masked", valued(20000,
                             [](i64 row, i64 token, double drawn) {
                               return token % 997 == 5 ? drawn : std::array<double, 3>{-INFINITY, -1e30, NAN}[row % 3];
                             })),
      named("all_equal", valued(30000, [](i64 /*row*/, i64 /*token*/, double /*drawn*/) { return -2.5; })),
      named("ascending", valued(30000, [](i64 /*row*/, i64 token,
                                          double /*drawn*/) { return static_cast<double>(token - 29000) / 1024; })),
      named("flat", {50257, filters, bf16, 0.5}),
      named("powers_of_two", valued(250, [](i64 /*row*/, i64 token,
                                            double /*drawn*/) { return std::ldexp(1, -static_cast<int>(token / 2)); })),
      named("one_token", {1, filters}),
      named("no_rows", {8}),
      named("threads_and_streams", {300, {filters.back()}}, {8, 1}),
      named("whole_vocabulary", {248320, filters, bf16, 2}, {}, Suite::full),
      named("70000_rows", {9, std::vector<Row>(70000, filters.back())}, {}, Suite::full),
      benchmark(4, 32000, 20, Suite::quick),
      benchmark(256, 32000, 50, Suite::full),
  };
  Dice dice(1);
  for (const i64 rows : {1, 64}) {
    for (const i64 top_k : {20, 0}) {
      family.cases.push_back(benchmark(rows, 248320, top_k, Suite::serving));
      const i64 near_rows = moved(dice, rows), vocabulary = moved(dice, 248320, 64);
      family.cases.push_back(as_near(benchmark(near_rows, vocabulary, moved(dice, top_k), Suite::near)));
    }
  }
  for (int seed = 0; seed < 16; ++seed) family.cases.push_back(random_case(seed));
  family.shape_keys = {"b", "vocab"};
  family.optional_shape_keys = {"top_k"};
  family.benchmark = [](const auto& size) {
    return benchmark(size.at("b"), size.at("vocab"), size_or(size, "top_k", 0), Suite::full);
  };
  return family;
}

}  // namespace anywarp::conformance
