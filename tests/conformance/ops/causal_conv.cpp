#include <anywarp/causal_conv.hpp>

#include "tests/conformance/ops/ragged_batch.hpp"
#include "tests/conformance/product.hpp"

namespace anywarp::conformance {
namespace {

struct Setup {
  RaggedBatch batch;
  i64 channels = 40, taps = 4;
  DType half = DType::bf16, weight = DType::bf16;
  std::optional<DType> bias;
  bool silu = true;
  i64 grain = 0;                // Above 0: random strides, in multiples of this.
  bool channels_first = false;  // The state's layout in memory.
  i64 nan_token = -1;

  struct Inputs {
    Array x, weight, bias, state, out;
  };

  /// Over the state's inputs and the sequence's own, as one series.
  void convolve(const Inputs& in, i64 b, i64 c, Expected& out, Expected& state) const {
    const i64 first = batch.starts[b];
    const i64 kept = taps - 1;
    std::vector<double> series(kept);
    for (i64 i = 0; batch.resumes(b) && i < kept; ++i)
      series[i] = in.state.get((batch.slots[b] * kept + i) * channels + c);
    const auto save = [&](i64 slot) {
      for (i64 i = 0; slot >= 0 && i < kept; ++i)
        state.value[(slot * kept + i) * channels + c] = series[series.size() - kept + i];
    };
    std::vector<double> filter(taps);
    in.weight.read(c * taps, taps, filter.data());
    const double offset = bias ? in.bias.get(c) : 0;
    for (i64 t = first; t < batch.starts[b + 1]; ++t) {
      series.push_back(in.x.get(t * channels + c));
      double sum = offset;
      double terms = std::abs(offset);
      for (i64 i = 0; i < taps; ++i) {
        sum += filter[i] * series[t - first + i];
        terms += std::abs(filter[i] * series[t - first + i]);
      }
      out.value[t * channels + c] = silu ? sum / (1 + std::exp(-sum)) : sum;
      out.slack[t * channels + c] = static_cast<float>(1.13 * f32_sum_tolerance * terms);
      save(batch.step_slot(t));
    }
    save(batch.last_slot(b));
  }

  Problem problem() const {
    const Dims rows{batch.tokens, channels};
    const Dims pool{batch.pool, taps - 1, channels};
    const Inputs in{batch.with_dead_rows(normal_array(half, rows, 1, 1)),
                    normal_array(weight, {channels, taps}, 2, 0.5),
                    bias ? normal_array(*bias, {channels}, 3, 1) : Array(),
                    batch.with_dead_slots(normal_array(half, pool, 4, 1)), normal_array(half, rows, 5, 1)};
    if (nan_token >= 0) in.x.set(nan_token * channels + 3, NAN);
    Dice dice(channels);
    const auto place = [&](const Dims& shape) {
      return grain > 0 ? random_placement(dice, shape, grain) : Placement{};
    };
    Problem made;
    made.operands = {Operand::input("x", in.x, place(rows)),
                     Operand::input("weight", in.weight, dice.flip() ? place({channels, taps}) : Placement{}),
                     Operand::input("state", in.state, channels_first ? Placement::by_column(pool) : place(pool)),
                     Operand::input("out", in.out, place(rows))};
    if (bias) made.operands.push_back(Operand::input("bias", in.bias));
    batch.add_to(made);
    made.attributes = {{"activation", silu ? "silu" : "none"}};
    made.reference = [own = *this, in] {
      Expectations expected = own.batch.frame(in.out, in.state);
      Expected& out = expected["out"];
      Expected& state = expected["state"];
      state.slack.clear();
      parallel_ranges(own.batch.count() * own.channels, 32, [&](i64 begin, i64 end) {
        for (i64 i = begin; i < end; ++i) {
          if (own.batch.is_live(i / own.channels)) own.convolve(in, i / own.channels, i % own.channels, out, state);
        }
      });
      return expected;
    };
    return made;
  }
};

Case named(std::string name, const Setup& setup, Drill drill = {}, Suite suite = Suite::quick) {
  return {std::move(name), &CausalConv::operation(), [=] { return setup.problem(); },
          suite,           std::move(drill),         suite == Suite::full};
}

Case benchmark(i64 sequences, i64 tokens, i64 channels, Suite suite = Suite::full) {
  Case timed = named(fmt::format("causal_conv.b{}.t{}.c{}", sequences, tokens, channels),
                     {RaggedBatch::of(std::vector<i64>(sequences, tokens)), channels}, {}, suite);
  timed.large = true;
  timed.shape = {{"b", sequences}, {"t", tokens}, {"c", channels}};
  timed.work.bytes = static_cast<double>(channels * (4 * sequences * (tokens + 3) + 8));
  timed.audited = tokens > 1;
  return timed;
}

Case random_case(int seed) {
  Dice dice(seed);
  Setup setup{RaggedBatch::random(dice, 40)};
  setup.grain = dice.pick<i64>({1, 8});
  setup.channels = setup.grain * dice.between(1, 30);
  setup.taps = 2 + seed % 3;
  setup.half = dice.pick({DType::f16, DType::bf16});
  setup.weight = dice.pick({setup.half, DType::f32});
  if (dice.flip()) setup.bias = dice.pick({setup.half, DType::f32});
  setup.silu = dice.flip();
  setup.channels_first = dice.flip();
  return named(fmt::format("random.{}", seed), setup);
}

}  // namespace

Family causal_conv_family() {
  const Setup small{RaggedBatch::of({20, 1, 9})};
  Setup two_taps = small;
  two_taps.taps = 2;
  Setup with_nan = two_taps;
  with_nan.nan_token = 7;
  Setup wide_weights = small;
  wide_weights.weight = DType::f32;
  Family family;
  family.cases = {
      named("first_call_in_graph", small,
            {0, 0, true,
             [] {
               return Setup{RaggedBatch::of({20, 0, 10})}.problem();
             }}),
      named("nan_stays_in_its_window", two_taps, {0, 0, false, [=] { return with_nan.problem(); }}),
      named("f32_weights", wide_weights),
      named("decoding.f32_weights_and_bias", {RaggedBatch::of({1, 1}), 520, 4, DType::f16, DType::f32, DType::f16}),
      named("no_channels", {small.batch, 0}),
      named("threads_and_streams", small, {8, 2}),
      named("70000_sequences", {RaggedBatch::of(std::vector<i64>(70000, 2)), 8}, {}, Suite::full),
      benchmark(1, 128, 2048, Suite::quick),
      benchmark(1, 8192, 8192),
      benchmark(32, 1, 8192),
  };
  for (const auto& [name, batch] : common_batches()) family.cases.push_back(named(name, {batch}));
  for (int seed = 0; seed < 24; ++seed) family.cases.push_back(random_case(seed));
  family.shape_keys = {"b", "t", "c"};
  family.benchmark = [](const auto& size) { return benchmark(size.at("b"), size.at("t"), size.at("c")); };
  return family;
}

}  // namespace anywarp::conformance
