#include <anywarp/gated_delta.hpp>

#include "tests/conformance/neighbours.hpp"
#include "tests/conformance/ops/gated_delta_problem.hpp"

namespace anywarp::conformance {
namespace {

using Batch = RaggedBatch;
using Setup = DeltaSetup;
constexpr DType f16 = DType::f16, bf16 = DType::bf16, f32 = DType::f32;

Case named(std::string name, const Setup& setup, Drill drill = {}, Suite suite = Suite::quick) {
  return {std::move(name), &GatedDelta::operation(), [=] { return setup.problem(); },
          suite,           std::move(drill),         suite != Suite::quick};
}

void change(const Array& array, const std::function<double(i64 index, double drawn)>& value) {
  for (i64 i = 0; i < array.elements(); ++i) array.set(i, value(i, array.get(i)));
}
void fill(const Array& array, double value) {
  change(array, [=](i64 /*index*/, double /*drawn*/) { return value; });
}
void multiply(const Array& array, double factor) {
  change(array, [=](i64 /*index*/, double drawn) { return factor * drawn; });
}

Setup edited(DType half, i64 length, const std::function<void(const DeltaInputs&)>& edit) {
  Setup setup{Batch::of({length}), 1, 1, 128, 64, half, f32};
  setup.edit = edit;
  return setup;
}

/// Every q and k is e₀, β is 1, and v is the token's number, which the output must then be.
Setup one_key(DType half, double softplus_input) {
  Setup setup = edited(half, 130, [=](const DeltaInputs& in) {
    for (const Array& vectors : {in.q, in.k})
      change(vectors, [](i64 i, double /*drawn*/) { return i % 128 == 0 ? 1 : 0; });
    change(in.v, [](i64 i, double /*drawn*/) { return std::floor(static_cast<double>(i) / 64); });
    fill(in.a, softplus_input);
    fill(in.b, 40);
    fill(in.a_log, 0);
    fill(in.dt_bias, 0);
  });
  setup.scale = 1;
  return setup;
}

void add_extremes(std::vector<Case>& cases, DType half) {
  const auto add = [&](const char* name, const Setup& setup) {
    cases.push_back(named(fmt::format("{}.{}", name, to_string(half)), setup));
  };
  const double large = half == f16 ? 0x1p12 : 0x1p50;
  add("strong_decay", one_key(half, 30));
  add("repeated_keys", one_key(half, -200));
  add("nearly_repeated_keys", edited(half, 96, [](const DeltaInputs& in) {
        for (const Array& vectors : {in.q, in.k})
          change(vectors, [](i64 i, double drawn) { return static_cast<double>(i % 128 % 5) - 2 + drawn / 16; });
        fill(in.a, -20);
        fill(in.b, 5);
        fill(in.state, 0);
      }));
  add("one_total_decay", edited(half, 70, [](const DeltaInputs& in) { in.a.set(35, 1e30); }));
  add("tiny_beta", edited(half, 40, [](const DeltaInputs& in) {
        fill(in.b, -25);
        fill(in.state, 0);
      }));
  add("zero_keys", edited(half, 40, [](const DeltaInputs& in) {
        for (const Array& vectors : {in.q, in.k})
          change(vectors, [](i64 i, double drawn) { return i / 128 % 3 == 0 ? 0 : drawn; });
      }));
  add("large_and_small_vectors", edited(half, 40, [=](const DeltaInputs& in) {
        for (const Array& vectors : {in.q, in.k})
          change(vectors, [=](i64 i, double drawn) { return drawn * (i / 128 % 2 == 0 ? large : 0x1p-11); });
      }));
  add("large_values", edited(half, 70, [=](const DeltaInputs& in) { multiply(in.v, large); }));
  add("large_state_forgotten", edited(half, 70, [](const DeltaInputs& in) {
        multiply(in.state, 1e9);
        in.a.set(0, 1e5);
      }));
  Setup small_state = edited(half, 70, [](const DeltaInputs& in) {
    multiply(in.state, 0x1p-30);
    fill(in.v, 0);
  });
  small_state.scale = 0x1p30F;
  add("small_state", small_state);
}

Case benchmark(const std::string& name, const std::vector<i64>& lengths, i64 key_heads, i64 heads, i64 size,
               Suite suite, bool drafts = false) {
  const auto count = static_cast<i64>(lengths.size());
  Batch batch = Batch::of(lengths);
  if (drafts) {
    batch.pool += batch.tokens;
    for (i64 t = 0; t < batch.tokens; ++t) batch.steps.push_back(count + t);
  }
  Case timed = named(fmt::format("gdn.{}.hk{}.hv{}.d{}", name, key_heads, heads, size),
                     {batch, key_heads, heads, size, size}, {}, suite);
  timed.large = true;
  timed.shape = {{"b", count},
                 {"t", lengths.front()},
                 {"growth", count > 1 ? lengths[1] - lengths[0] : 0},
                 {"drafts", drafts ? 1 : 0},
                 {"key_heads", key_heads},
                 {"heads", heads},
                 {"head_size", size}};
  const i64 states = count + (drafts ? batch.tokens : count);
  timed.work.bytes =
      static_cast<double>(4 * batch.tokens * (key_heads + heads) * size + 4 * states * heads * size * size);
  // The recurrence's own. Decoding needs no MMAs.
  if (lengths.back() > 16) timed.work.flops = 6 * static_cast<double>(batch.tokens * heads * size * size);
  return timed;
}

/// Sequence i has `tokens + growth · i`.
Case benchmark_of(const std::map<std::string, i64>& size, Suite suite) {
  const i64 count = size.at("b");
  const i64 tokens = size.at("t");
  const i64 growth = size_or(size, "growth", 0);
  const bool drafts = size_or(size, "drafts", 0) != 0;
  std::vector<i64> lengths(count);
  for (i64 i = 0; i < count; ++i) lengths[i] = tokens + growth * i;
  std::string name = fmt::format("{}.b{}.{}{}", drafts ? "verify" : "prefill", count, count == 1 ? "t" : "len", tokens);
  if (growth > 0) name += fmt::format("plus{}i", growth);
  if (lengths.back() == 1 && !drafts) name = fmt::format("decode.b{}", count);
  const auto positive = [&](const char* key, i64 otherwise) { return std::max<i64>(size_or(size, key, otherwise), 1); };
  return benchmark(name, lengths, positive("key_heads", 16), positive("heads", 32), positive("head_size", 128), suite,
                   drafts);
}

/// Qwen3.6-35B-A3B's heads, on prompts and decoding.
void add_served(std::vector<Case>& cases) {
  constexpr i64 batches[][3] = {{1, 2048, 0}, {1, 8192, 0}, {16, 32, 64}, {16, 512, 0},
                                {1, 1, 0},    {32, 1, 0},   {256, 1, 0}};
  Dice dice(1);
  for (const auto& [count, tokens, growth] : batches) {
    std::map<std::string, i64> sizes{{"b", count}, {"t", tokens}, {"growth", growth}, {"key_heads", 16}};
    cases.push_back(benchmark_of(sizes, Suite::serving));
    for (auto& size : sizes) size.second = moved(dice, size.second);
    sizes["heads"] = 2 * sizes["key_heads"];
    cases.push_back(as_near(benchmark_of(sizes, Suite::near)));
  }
}

Case random_case(int seed) {
  Dice dice(seed);
  Setup setup{Batch::random(dice, 70), dice.between(1, 2)};
  setup.heads = setup.key_heads * dice.between(1, 4 - setup.key_heads);
  setup.key_size = 16 * dice.between(1, seed % 4 == 0 ? 16 : 8);
  setup.value_size = 16 * dice.between(1, seed % 4 == 1 ? 10 : 3);
  setup.half = dice.pick({f16, bf16});
  setup.gates = dice.pick({setup.half, f32});
  setup.parameters = dice.pick({setup.half, f32});
  setup.grain = dice.pick<i64>({1, 8, 8, 8});
  setup.normalize = dice.between(0, 2) > 0;
  if (dice.flip()) setup.scale = 0.7F;
  return named(fmt::format("random.{}", seed), setup);
}

}  // namespace

Family gated_delta_family() {
  const Setup small{Batch::of({3, 40, 1}), 1, 1, 128, 64};
  Setup with_nan = small;
  with_nan.edit = [](const DeltaInputs& in) {
    // In each of the first token's inputs: a chunk's MMAs would take a later one to the tokens before it.
    for (const Array& rows : {in.q, in.k, in.v, in.a, in.b}) rows.set(3 * rows.elements() / 44, NAN);
  };
  Setup nan_after = small;
  nan_after.edit = [](const DeltaInputs& in) {
    for (const Array& rows : {in.q, in.k, in.v, in.a, in.b}) rows.set(43 * rows.elements() / 44, NAN);
  };
  std::vector<i64> uneven(36);
  for (std::size_t i = 0; i < uneven.size(); ++i)
    uneven[i] = i % 9 == 4 ? 2 : i % 7 == 1 ? 17 : 33 + static_cast<i64>(i % 3);
  Family family;
  family.cases = {
      named("first_call_in_graph", small,
            {0, 0, true,
             [] {
               return Setup{Batch::of({3, 0, 41}), 1, 1, 128, 64}.problem();
             }}),
      named("nan_stays_in_its_sequence", small, {0, 0, false, [=] { return with_nan.problem(); }}),
      named("nan_after_a_partial_chunk", small, {0, 0, false, [=] { return nan_after.problem(); }}),
      named("model_heads", {Batch::of({1, 100}), 1, 2, 128, 128}),
      named("model_heads.decoding", {Batch::of({1, 1}), 2, 4, 128, 128, f16, f32, f16, 8}),
      named("largest_heads", {Batch::of({2, 40}), 1, 1, 256, 256}),
      // The tile tier's chunked kernels take 16384 tokens at a time.
      named("across_slabs", {Batch::of({16310, 110, 20}, {-1}), 1, 1, 128, 64}),
      // On Hopper, two warpgroups share each head of these, and in the second, blocks claim several.
      named("many_prompts", {Batch::of(uneven), 1, 4, 128, 128}),
      named("more_prompts_than_sms", {Batch::of(uneven), 4, 32, 128, 128}, {2, 200}, Suite::full),
      named("threads_and_streams", small, {8, 1}),
      named("pipeline_races", {Batch::of({700, 1, 300}), 4, 8, 128, 128}, {2, 200}, Suite::full),
      named("131072_tokens", {Batch::of({131072}), 1, 2, 128, 64}, {}, Suite::full),
      named("70000_sequences", {Batch::of(std::vector<i64>(70000, 2)), 1, 1, 16, 16}, {}, Suite::full),
      benchmark_of({{"b", 1}, {"t", 128}, {"key_heads", 2}, {"heads", 4}}, Suite::quick),
      benchmark_of({{"b", 8}, {"t", 256}}, Suite::full),
      benchmark_of({{"b", 16}, {"t", 1}}, Suite::full),
      benchmark_of({{"b", 4}, {"t", 13}, {"drafts", 1}}, Suite::full),
  };
  add_served(family.cases);
  for (const auto& [name, batch] : common_batches()) family.cases.push_back(named(name, {batch, 1, 1, 128, 64}));
  for (const DType half : {f16, bf16}) add_extremes(family.cases, half);
  for (int seed = 0; seed < 12; ++seed) family.cases.push_back(random_case(seed));
  family.shape_keys = {"b", "t"};
  family.optional_shape_keys = {"growth", "drafts", "key_heads", "heads", "head_size"};
  family.benchmark = [](const auto& size) { return benchmark_of(size, Suite::full); };
  return family;
}

}  // namespace anywarp::conformance
