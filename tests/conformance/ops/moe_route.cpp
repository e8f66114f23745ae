#include <algorithm>
#include <anywarp/moe_route.hpp>
#include <numeric>

#include "core/fail.hpp"
#include "tests/conformance/product.hpp"
#include "tests/conformance/random.hpp"

namespace anywarp::conformance {
namespace {

constexpr DType f16 = DType::f16, bf16 = DType::bf16, f32 = DType::f32;

/// Largest first, and ties to the lower index.
std::vector<i64> in_order(const std::vector<double>& values) {
  std::vector<i64> order(values.size());
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(),
            [&](i64 a, i64 b) { return std::pair(-values[a], a) < std::pair(-values[b], b); });
  return order;
}

struct Routing {
  Array logits;
  i64 top_k;
  std::string score = "softmax";
  Array bias;
  i64 groups = 0, top_groups = 0;
  bool normalize = true;
  double scale = 1;
  Placement logits_place, out_place;
  i64 shared = 0;

  std::vector<double> scores(const std::vector<double>& row) const {
    const double most = *std::max_element(row.begin(), row.end());
    std::vector<double> all;
    for (const double logit : row) {
      const double power = logit == -INFINITY ? 0 : logit == most ? 1 : std::exp(logit - most);
      all.push_back(score == "sigmoid" ? 1 / (1 + std::exp(-logit)) : power);
    }
    const double sum = score == "sigmoid" ? 1 : std::accumulate(all.begin(), all.end(), 0.0);
    for (double& own : all) own /= std::max(sum, 1.0);
    return all;
  }

  std::vector<i64> best_groups(const std::vector<double>& choices) const {
    const auto size = static_cast<i64>(choices.size()) / groups;
    std::vector<double> sums;
    for (auto first = choices.begin(); first != choices.end(); first += size) {
      std::vector<double> own(first, first + size);
      std::sort(own.rbegin(), own.rend());
      sums.push_back(own[0] + (size > 1 ? own[1] : 0));
    }
    std::vector<i64> best = in_order(sums);
    best.resize(top_groups);
    return best;
  }

  Expectations reference() const {
    const i64 experts = logits.shape()[1] - shared;
    Expected ids, weights;
    for (i64 token = 0; token < logits.shape()[0]; ++token) {
      std::vector<double> row(experts + shared);
      logits.read(token * (experts + shared), experts + shared, row.data());
      for (double& logit : row) logit = std::isnan(logit) ? -INFINITY : logit;
      const std::vector<double> gates(row.begin() + experts, row.end());
      row.resize(experts);
      const std::vector<double> own = scores(row);
      std::vector<double> choices = own;
      for (i64 expert = 0; bias.present() && expert < experts; ++expert) choices[expert] += bias.get(expert);

      std::vector<i64> chosen = in_order(bias.present() ? choices : row);
      if (groups > 0) {
        const auto is_out = [&, best = best_groups(choices)](i64 expert) {
          return std::count(best.begin(), best.end(), expert / (experts / groups)) == 0;
        };
        chosen.erase(std::remove_if(chosen.begin(), chosen.end(), is_out), chosen.end());
      }
      chosen.resize(top_k);
      double sum = 0;
      for (const i64 expert : chosen) sum += own[expert];
      const auto add = [&](i64 expert, double weight) {
        ids.value.push_back(static_cast<double>(expert));
        weights.value.push_back(weight);
        weights.slack.push_back(static_cast<float>(f32_sum_tolerance * std::abs(weight)));
      };
      for (const i64 expert : chosen) add(expert, own[expert] / (normalize && sum != 0 ? sum : 1) * scale);
      for (i64 index = 0; index < shared; ++index) add(experts + index, 1 / (1 + std::exp(-gates[index])));
    }
    return {{"expert_ids", ids}, {"expert_weights", weights}};
  }

  Problem problem() const {
    const Dims shape{logits.shape()[0], top_k + shared};
    Problem made;
    made.operands = {Operand::input("logits", logits, logits_place),
                     Operand::output("expert_ids", DType::i32, shape, out_place),
                     Operand::output("expert_weights", f32, shape, out_place)};
    if (bias.present()) made.operands.push_back(Operand::input("bias", bias));
    made.attributes = {{"top_k", std::to_string(top_k)},    {"score", score},
                       {"groups", std::to_string(groups)},  {"top_groups", std::to_string(top_groups)},
                       {"scale", fmt::format("{}", scale)}, {"normalize", normalize ? "true" : "false"}};
    made.attributes.emplace_back("shared_experts", std::to_string(shared));
    made.reference = [routing = *this] { return routing.reference(); };
    return made;
  }
};

Routing drawn(i64 tokens, i64 experts, i64 top_k, DType type = bf16) {
  return {normal_array(type, {tokens, experts}, experts, 2), top_k};
}

Array listed(const Dims& shape, const std::vector<double>& values) {
  return Array::generate(f32, shape, [&](i64 i) { return values[i % values.size()]; });
}

Routing with_nan_row() {
  const Routing routing = drawn(3, 8, 4);
  for (i64 expert = 0; expert < 8; ++expert) routing.logits.set(8 + expert, NAN);
  return routing;
}

Routing with_shared(Routing routing, i64 shared) {
  routing.shared = shared;
  return routing;
}

Routing random_routing(int seed) {
  Dice dice(seed);
  const i64 groups = dice.pick<i64>({0, 0, 1, 3, 8, 32});
  const i64 size = groups > 0 ? dice.between(1, 1024 / groups) : dice.pick<i64>({1, 31, 65, 256, 257, 1024});
  const i64 top_groups = groups > 0 ? dice.between(1, groups) : 0;
  const i64 top_k = dice.between(1, std::min<i64>(size * std::max<i64>(top_groups, 1), 32));
  Routing routing = drawn(dice.between(1, 6), size * std::max<i64>(groups, 1), top_k, dice.pick({f16, bf16, f32}));
  routing.score = dice.pick({"softmax", "sigmoid"});
  if (dice.flip()) routing.bias = normal_array(dice.pick({bf16, f32}), {routing.logits.shape()[1]}, 1, 0.1);
  routing.groups = groups;
  routing.top_groups = top_groups;
  routing.normalize = dice.flip();
  routing.scale = dice.pick({1.0, 2.5, -0.5});
  routing.logits_place = random_placement(dice, routing.logits.shape(), 1);
  routing.out_place = random_placement(dice, {routing.logits.shape()[0], top_k}, 1);
  return routing;
}

Case named(std::string name, const std::function<Routing()>& make, Drill drill = {}, Suite suite = Suite::quick) {
  return {std::move(name), &MoeRoute::operation(), [=] { return make().problem(); }, suite, std::move(drill)};
}

Case benchmark(i64 tokens, i64 experts, i64 top_k, Suite suite) {
  Case timed = named(
      fmt::format("route.t{}.e{}.top{}", tokens, experts, top_k), [=] { return drawn(tokens, experts, top_k); }, {},
      suite);
  timed.shape = {{"t", tokens}, {"e", experts}, {"top_k", top_k}};
  timed.work.bytes = static_cast<double>(tokens * (2 * experts + 8 * top_k));
  timed.audited = false;
  return timed;
}

}  // namespace

Family moe_route_family() {
  Family family;
  family.cases = {
      named("deepseek",
            [] {
              return Routing{drawn(5, 256, 8).logits, 8, "sigmoid", normal_array(f32, {256}, 1, 0.1), 8, 4, true, 2.5};
            }),
      named("gpt_oss", [] { return drawn(5, 128, 4); }),
      named("qwen_with_its_shared_expert", [] { return with_shared(drawn(5, 257, 8, f32), 1); }),
      named("shared_experts_beside_groups",
            [] {
              return with_shared({with_nan_row().logits, 2, "softmax", listed({6}, {0.1, 0}), 3, 2, true, 2.5}, 2);
            }),
      named("32_shared_experts", [] { return with_shared(drawn(2, 1056, 32), 32); }),
      named("ties",
            [] {
              return Routing{listed({7, 300}, {0.5}), 3};
            }),
      named("both_zeros",
            [] {
              return Routing{listed({1, 4}, {-0.0, -1, 0.0, 1}), 3};
            }),
      named("negative_groups",
            [] {
              return Routing{listed({1, 4}, {0}), 2, "sigmoid", listed({4}, {-0.6, -0.7, -1.3, -1.4}), 2, 1};
            }),
      named("saturated_sigmoid",
            [] {
              return Routing{listed({1, 4}, {20, 30, 25, 21}), 2, "sigmoid"};
            }),
      named("infinite_logits",
            [] {
              return Routing{listed({1, 5}, {3, INFINITY, NAN, INFINITY, -INFINITY}), 5};
            }),
      named("nan_with_groups", [] { return Routing{with_nan_row().logits, 3, "sigmoid", {}, 4, 2}; }),
      named("graph_replays_with_a_nan_row", [] { return drawn(3, 8, 4); },
            {0, 0, true, [] { return with_nan_row().problem(); }}),
      named("threads_and_streams", [] { return drawn(2, 40, 2); }, {8, 1}),
      named("no_tokens", [] { return drawn(0, 8, 2); }),
      named(
          "300000_tokens", [] { return drawn(300000, 4, 2); }, {}, Suite::full),
      benchmark(16, 64, 8, Suite::quick),
      benchmark(16, 256, 8, Suite::full),
      benchmark(8192, 256, 8, Suite::full),
  };
  for (int seed = 0; seed < 20; ++seed)
    family.cases.push_back(named(fmt::format("random.{}", seed), [=] { return random_routing(seed); }));
  family.shape_keys = {"t", "e", "top_k"};
  family.benchmark = [](const auto& size) {
    return benchmark(size.at("t"), size.at("e"), size.at("top_k"), Suite::full);
  };
  return family;
}

}  // namespace anywarp::conformance
