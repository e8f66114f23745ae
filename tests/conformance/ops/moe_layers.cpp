// moe at the sizes of real models.

#include <algorithm>
#include <anywarp/moe.hpp>
#include <numeric>
#include <set>

#include "core/fail.hpp"
#include "tests/conformance/layers.hpp"
#include "tests/conformance/neighbours.hpp"
#include "tests/conformance/ops/moe_problem.hpp"

namespace anywarp::conformance {
namespace {

using Sizes = MoeData::Sizes;
using Format = std::optional<WeightFormat>;
constexpr DType bf16 = DType::bf16;
constexpr i64 shuffle = 37;  // A prime, which scatters the popular experts unless it divides their number.

double uniform_hash(std::uint32_t counter) {
  for (int round = 0; round < 2; ++round) counter = (counter ^ counter >> 16) * 0x45d9f3bU;
  return (counter + 0.5) * 0x1p-32;
}

/// Zipf's law, drawn without replacement by Gumbel's trick. A lone token's experts are evenly spaced instead, from
/// `turn` on.
std::vector<double> routed_ids(const Sizes& sizes, MoeRouting routing, i64 turn = 0) {
  std::vector<double> ids, scores(sizes.experts);
  std::vector<i64> order(sizes.experts);
  const i64 distinct = std::min(sizes.top_k, sizes.experts);
  for (i64 token = 0; token < sizes.tokens; ++token) {
    for (i64 e = 0; e < sizes.experts; ++e) {
      const double drawn =
          uniform_hash(static_cast<std::uint32_t>((routing.crowded ? 0 : token) * sizes.experts + e + 1));
      scores[e] = -std::log(-std::log(drawn)) - routing.exponent() * std::log1p(shuffle * e % sizes.experts);
    }
    std::iota(order.begin(), order.end(), 0);
    std::partial_sort(order.begin(), order.begin() + distinct, order.end(),
                      [&](i64 a, i64 b) { return scores[a] > scores[b]; });
    for (i64 j = 0; j < sizes.top_k; ++j) {
      const i64 spaced = j % distinct * (sizes.experts / distinct) + turn;
      ids.push_back(static_cast<double>(sizes.tokens == 1 ? spaced : order[j % distinct]));
    }
  }
  return ids;
}

Array id_array(const Sizes& sizes, const std::vector<double>& ids) {
  return Array::generate(DType::i32, {sizes.tokens, sizes.top_k}, [&](i64 i) { return ids[i]; });
}

std::string name_of(const Format& format) {
  return !format ? "bf16" : format->block_rows() > 1 ? "fp8" : format->name();
}

std::string name_of(MoeRouting routing) {
  const std::string kind = routing.crowded ? "crowded" : "zipf";
  return routing.skew == MoeRouting{}.skew ? kind : fmt::format("{}{}", kind, routing.exponent());
}

/// With the scales' type that checkpoints have.
MoeData layer_data(const Sizes& sizes, const Format& format) {
  const std::string key = fmt::format("{} {} {} {}", name_of(format), sizes.experts, sizes.hidden, sizes.width);
  MoeData data = kept_weights(key, [&] {
    MoeData weights = MoeData::random(bf16, {0, sizes.experts, sizes.top_k, sizes.hidden, sizes.width}, format);
    weights.stacks = weights.stacked();
    return weights;
  });
  data.draw_tokens(sizes);
  data.sampled = sizes.tokens * sizes.top_k * sizes.hidden * sizes.width > 1 << 26;
  data.fp8_activations = format && format->block_rows() > 1;
  return data;
}

Case large(std::string name, std::function<Problem()> make) {
  return {std::move(name), &Moe::operation(), std::move(make), Suite::full, {}, /*large=*/true};
}

}  // namespace

Case moe_benchmark(Sizes sizes, Format format, MoeRouting routing, Suite suite) {
  const auto make = [=] {
    MoeData data = layer_data(sizes, format);
    data.ids = id_array(sizes, routed_ids(sizes, routing));
    Problem problem = data.problem();
    for (i64 turn = 0; sizes.tokens == 1 && turn < sizes.experts / sizes.top_k; ++turn)
      problem.turns.push_back(Operand::input("expert_ids", id_array(sizes, routed_ids(sizes, routing, turn))));
    return problem;
  };
  Case timed = large(fmt::format("moe.{}.t{}.e{}.top{}.hidden{}.width{}.{}", name_of(format), sizes.tokens,
                                 sizes.experts, sizes.top_k, sizes.hidden, sizes.width, name_of(routing)),
                     make);
  timed.suite = suite;
  timed.large = suite != Suite::quick;
  timed.audited = false;  // The audit follows one launch.
  timed.shape = {{"t", sizes.tokens},
                 {"e", sizes.experts},
                 {"top_k", sizes.top_k},
                 {"hidden", sizes.hidden},
                 {"width", sizes.width},
                 {"bits", format ? format->bits() : 16},
                 {"group_size", format ? format->group_size : 0},
                 {"float", format && format->is_integer() ? 0 : 1},
                 {"crowded", routing.crowded ? 1 : 0},
                 {"skew", routing.skew}};

  // By 1024 tokens every expert has been drawn.
  Sizes counted = sizes;
  counted.tokens = std::min<i64>(sizes.tokens, 1024);
  const std::vector<double> ids = routed_ids(counted, routing);
  const auto real = [](auto value) { return static_cast<double>(value); };
  const double weights = real(3 * sizes.hidden * sizes.width);
  const double chosen = real(std::set<double>(ids.begin(), ids.end()).size());
  timed.work = {chosen * weights * real(format ? format->bits() : 16) / 8 + real(4 * sizes.tokens * sizes.hidden),
                2 * weights * real(sizes.tokens * sizes.top_k), format && format->block_rows() > 1};
  return timed;
}

std::vector<Case> moe_layers() {
  std::vector<Case> cases;
  for (const Format& format : {Format{}, Format{{DType::fp8, 128}}, Format{{DType::u8, 128}}, Format{mxfp4}}) {
    // Qwen3.6-35B-A3B's layer, and an eighth of DeepSeek-V3's.
    for (const auto& [hidden, width] : {std::pair{2048, 512}, std::pair{7168, 256}}) {
      // Each format has the same neighbours. Their weights are whole blocks of 128 × 128.
      Dice dice(hidden);
      Sizes near{0, moved(dice, 256, 8), moved(dice, 8), moved(dice, hidden, 256), moved(dice, width, 128)};
      if (near.experts % shuffle == 0) near.experts -= 8;
      const MoeRouting routing{/*crowded=*/false, moved(dice, MoeRouting{}.skew)};
      for (const i64 tokens : {1, 16, 128, 1024, 8192}) {
        cases.push_back(moe_benchmark({tokens, 256, 8, hidden, width}, format, {}, Suite::serving));
        near.tokens = moved(dice, tokens);
        cases.push_back(as_near(moe_benchmark(near, format, routing, Suite::near)));
      }
    }
  }
  for (const bool crowded : {false, true})
    cases.push_back(moe_benchmark({128, 64, 8, 2048, 512}, {}, {crowded}, Suite::full));

  cases.push_back(large("rows_past_32_bits", [] { return layer_data({56000, 8, 8, 7168, 8}, {}).problem(); }));
  cases.push_back(large("expert_past_32_bits", [] {
    const Sizes sizes{1, 260, 3, 4096, 1024};
    MoeData data = MoeData::random(bf16, sizes, WeightFormat{});
    data.ids = id_array(sizes, {259, 0, 256});
    return data.problem();
  }));
  return cases;
}

}  // namespace anywarp::conformance
