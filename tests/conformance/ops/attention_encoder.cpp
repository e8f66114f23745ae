#include <algorithm>
#include <anywarp/encoder_attention.hpp>
#include <cmath>

#include "core/fail.hpp"
#include "tests/conformance/ops/attention_reference.hpp"
#include "tests/conformance/random.hpp"

namespace anywarp::conformance {
namespace {

struct Setup {
  std::vector<i64> lens;
  i64 length, heads = 2, head_size = 64, window = 0;
  DType half = DType::bf16;
  i64 grain = 0;          // Above 0: random strides, in multiples of this.
  bool counting = false;  // Equal scores, and v[j] = j.
  i64 nan_at = -1;
  double climb = 0;  // Of the keys' first element, every 50 tokens. The queries' runs from -1 to 3.
  DType index = DType::i32;

  i64 batch() const { return static_cast<i64>(lens.size()); }
  bool is_bad(i64 b) const { return lens[b] < 0 || lens[b] > length; }
  i64 live(i64 b) const { return is_bad(b) ? 0 : lens[b]; }
  i64 first_key(i64 token) const { return window > 0 ? std::max<i64>(token - window, 0) : 0; }
  i64 end_key(i64 b, i64 token) const { return window > 0 ? std::min(token + window + 1, live(b)) : live(b); }

  Expectations reference(const Array& qkv) const {
    const i64 elements = qkv.elements() / 3;
    Expected out{std::vector<double>(elements), std::vector<float>(elements)};
    parallel_ranges(batch() * heads, 1, [&](i64 index, i64 /*end*/) {
      const i64 b = index / heads;
      const auto part = [&](i64 which) {
        return [&, which](i64 token, double* vector) {
          qkv.read((((b * length + token) * 3 + which) * heads + index % heads) * head_size, head_size, vector);
        };
      };
      AttentionHead head{half, head_size, 1 / std::sqrt(head_size), 0, part(0), part(1), part(2)};
      for (i64 i = 0; i < live(b); ++i) {
        head.queries.push_back(
            {i, first_key(i), end_key(b, i), 0, std::nullopt, i, (b * length + i) * heads + index % heads});
      }
      head.attend(out, nullptr);
    });
    for (i64 b = 0; b < batch(); ++b) {
      if (is_bad(b)) std::fill_n(&out.value[b * elements / batch()], elements / batch(), NAN);
    }
    Expectations expected;
    expected["out"] = std::move(out);
    return expected;
  }

  Problem problem() const {
    const i64 width = heads * head_size;
    const Array qkv = normal_array(half, {batch(), length, 3, heads, head_size}, 1, 1);
    for (i64 i = 0; i < qkv.elements(); ++i) {
      const i64 token = i / (3 * width) % length;
      if (counting) qkv.set(i, i / width % 3 == 2 ? static_cast<double>(token) : 0);
      const i64 part = i / width % 3;
      if (climb > 0 && part == 0) qkv.set(i, i % head_size == 0 ? static_cast<double>(token % 5 - 1) : 0);
      if (climb > 0 && part == 1 && i % head_size == 0) qkv.set(i, climb * std::floor(static_cast<double>(token) / 50));
      if (token >= live(i / (3 * width * length)) || i == nan_at) qkv.set(i, NAN);
    }
    Dice dice(length);
    const auto place = [&](const Dims& shape) {
      return grain > 0 ? random_placement(dice, shape, grain) : Placement{};
    };
    Problem made;
    made.operands = {
        Operand::input("qkv", qkv, place(qkv.shape())),
        Operand::input("lens", Array::generate(index, {batch()}, [&](i64 b) { return static_cast<double>(lens[b]); })),
        Operand::output("out", half, {batch(), length, width}, place({batch(), length, width}))};
    for (i64 b = batch() - 1; b >= 0; --b) {
      if (is_bad(b)) made.bad_index = fmt::format("lens[{}] is {}", b, lens[b]);
    }
    made.attributes = {{"window", std::to_string(window)}};
    made.reference = [setup = *this, qkv] { return setup.reference(qkv); };
    return made;
  }
};

Case named(std::string name, const Setup& setup, Drill drill = {}, Suite suite = Suite::quick) {
  return {std::move(name),     &EncoderAttention::operation(), [=] { return setup.problem(); }, suite, std::move(drill),
          suite == Suite::full};
}

Case benchmark(i64 length, i64 window, Suite suite) {
  const Setup setup{{length, std::max<i64>(length - 5, 0), std::min(length / 2 + 3, length), std::min<i64>(length, 7)},
                    length,
                    12,
                    64,
                    window};
  Case timed = named(fmt::format("encoder.l{}.w{}", length, window), setup, {}, suite);
  timed.large = true;
  timed.shape = {{"l", length}, {"window", window}};
  timed.audited = false;  // No one block stands for sequences of such different lengths.
  const auto width = static_cast<double>(setup.heads * setup.head_size);
  for (i64 b = 0; b < setup.batch(); ++b) {
    timed.work.bytes += 2 * width * static_cast<double>(3 * setup.live(b) + length);
    for (i64 i = 0; i < setup.live(b); ++i)
      timed.work.flops += 4 * width * static_cast<double>(setup.end_key(b, i) - setup.first_key(i));
  }
  return timed;
}

Case random_case(int seed) {
  Dice dice(seed);
  Setup setup{{}, dice.between(1, 140), dice.between(1, 2), 8 * dice.between(1, dice.pick<i64>({8, 16, 32}))};
  for (i64 b = dice.between(1, 2); b > 0; --b) setup.lens.push_back(dice.between(0, setup.length));
  setup.window = dice.flip() ? dice.between(1, 70) : 0;
  setup.half = dice.pick({DType::f16, DType::bf16});
  setup.grain = dice.pick<i64>({1, 8});
  if (seed % 3 == 2) setup.head_size = dice.pick<i64>({64, 128});  // What a native kernel takes.
  Case made = named(fmt::format("random.{}", seed), setup);
  made.suite = seed < 4 ? Suite::quick : Suite::full;
  return made;
}

}  // namespace

Family encoder_attention_family() {
  const auto then = [](const Setup& setup, bool captured) {
    return Drill{0, 0, captured, [=] { return setup.problem(); }};
  };
  const Setup small{{20, 11}, 20};
  Setup with_nan = small;
  with_nan.nan_at = 3 * 128 + 128 + 9;  // In a key of the first sequence.
  // A row's peak has to move in block after block, beside rows whose peak stays.
  const auto climbing = [](const char* name, DType half, double climb) {
    Setup setup{{270}, 270, 1, 64, 0, half};
    setup.climb = climb;
    return named(name, setup);
  };
  const auto wide = [](const char* name, std::vector<i64> lens) {
    Setup setup{std::move(lens), 70, 1};
    setup.index = DType::i64;
    return named(name, setup);
  };
  Family family;
  family.cases = {
      named("first_call_in_graph", small, then({{3, 20}, 20}, true)),
      named("nan_stays_in_its_sequence", small, then(with_nan, false)),
      named("window_is_not_off_by_one", {{10}, 10, 1, 64, 4, DType::f16, 0, true}),
      climbing("scores_climb", DType::f16, 8),
      climbing("scores_climb_past_f32_weights", DType::f16, 512),
      climbing("scores_climb_past_2_to_the_20", DType::bf16, 0x1p20),
      named("padded_batch", {{150, 67, 0, 7}, 150, 1}),
      named("narrow_window", {{200}, 210, 1, 128, 9, DType::f16}),
      named("windows_skip_blocks", {{397, 129}, 400, 1, 64, 70}),
      named("heads_of_256", {{90, 3}, 140, 1, 256}),
      named("window_of_one", {{64, 193}, 193, 1, 64, 1, DType::f16}),
      named("lengths_out_of_range", {{-3, 2147483647, 70, 131}, 130, 1}),
      wide("i64_lengths", {70, 0, 33}),
      wide("i64_lengths_do_not_wrap", {(i64{1} << 32) + 9, 20, 9 - (i64{1} << 32)}),
      named("no_tokens", {{0}, 0}),
      named("threads_and_streams", small, {8, 1}),
      named("70000_sequences", {std::vector<i64>(70000, 2), 3, 1, 8}, {}, Suite::full),
      named("pipeline_races", {{1024, 700}, 1024, 12}, {2, build().platform.has_gpu() ? 1000 : 2}, Suite::full),
      benchmark(256, 64, Suite::quick),
  };
  for (int seed = 0; seed < 30; ++seed) family.cases.push_back(random_case(seed));
  for (const i64 length : {128, 1024}) {
    for (const i64 window : {0, 64}) family.cases.push_back(benchmark(length, window, Suite::full));
  }
  family.shape_keys = {"l"};
  family.optional_shape_keys = {"window"};
  family.benchmark = [](const auto& size) {
    if (size.at("l") > 1 << 24) fail("shape: l may be {} at most", 1 << 24);
    return benchmark(size.at("l"), size_or(size, "window", 0), Suite::full);
  };
  return family;
}

}  // namespace anywarp::conformance
