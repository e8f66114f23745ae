#pragma once

// The sequences of a case of causal_conv or gated_delta, and the batches that both are checked on.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/fail.hpp"
#include "tests/conformance/random.hpp"

namespace anywarp::conformance {

struct RaggedBatch {
  i64 tokens, pool;
  std::vector<i64> starts, slots;
  std::vector<i64> has_state, steps;  // Empty when absent.
  DType index = DType::i32;
  /// For a bad index: how `validate` names it, and the sequences and the tokens that it makes NaN.
  std::string bad_index;
  std::vector<i64> spoilt;
  i64 first_spoilt = 0, end_spoilt = 0;

  /// Without `slots`, the sequences have the pool's in reverse.
  static RaggedBatch of(const std::vector<i64>& lengths, std::vector<i64> slots = {}, i64 spare_slots = 0) {
    const auto count = static_cast<i64>(lengths.size());
    std::vector<i64> starts{0};
    std::partial_sum(lengths.begin(), lengths.end(), std::back_inserter(starts));
    for (auto b = static_cast<i64>(slots.size()); b < count; ++b) slots.push_back(count - 1 - b);
    return {starts.back(), count + spare_slots, starts, slots};
  }

  static RaggedBatch random(Dice& dice, i64 longest) {
    std::vector<i64> lengths(dice.between(1, 4));
    for (i64& length : lengths) length = dice.between(0, dice.pick<i64>({3, longest, longest}));
    RaggedBatch batch = of(lengths, {}, 3);
    batch.tokens += dice.between(0, 2);
    batch.index = dice.pick({DType::i32, DType::i64});
    if (dice.between(0, 2) == 0) batch.slots.front() = -1;
    if (dice.flip())
      std::generate_n(std::back_inserter(batch.has_state), lengths.size(), [&] { return dice.between(0, 1); });
    if (batch.tokens > 0 && dice.between(0, 2) == 0) {
      batch.steps.assign(batch.tokens, -1);
      for (i64 slot = batch.count(); slot < batch.pool; ++slot) batch.steps[dice.between(0, batch.tokens - 1)] = slot;
    }
    return batch;
  }

  RaggedBatch with_steps(const std::map<i64, i64>& slot_after_token) const {
    RaggedBatch batch = *this;
    batch.steps.assign(tokens, -1);
    for (const auto& [token, slot] : slot_after_token) batch.steps[token] = slot;
    return batch;
  }

  i64 count() const { return static_cast<i64>(slots.size()); }
  bool is_spoilt(i64 b) const { return std::find(spoilt.begin(), spoilt.end(), b) != spoilt.end(); }
  bool is_live(i64 b) const { return slots[b] >= 0 && !is_spoilt(b); }
  bool resumes(i64 b) const { return is_live(b) && (has_state.empty() || has_state[b] != 0); }
  /// These two are negative for none.
  i64 last_slot(i64 b) const { return steps.empty() && slots[b] < pool ? slots[b] : -1; }
  i64 step_slot(i64 token) const { return !steps.empty() && steps[token] < pool ? steps[token] : -1; }

  /// Makes NaN of the rows of no live sequence.
  Array with_dead_rows(const Array& rows) const {
    std::vector<bool> is_read(tokens);
    for (i64 b = 0; b < count(); ++b) {
      if (is_live(b)) std::fill(is_read.begin() + starts[b], is_read.begin() + starts[b + 1], true);
    }
    for (i64 token = 0; token < tokens; ++token) {
      if (!is_read[token] && (token < first_spoilt || token >= end_spoilt)) blot(rows, token);
    }
    return rows;
  }

  /// And of the slots that are not read although a sequence has them.
  Array with_dead_slots(const Array& states) const {
    for (i64 b = 0; b < count(); ++b) {
      if (is_live(b) && !resumes(b)) blot(states, slots[b]);
    }
    return states;
  }

  /// All but the live sequences' part: the old contents, with zeros for padding and NaN for bad indices.
  Expectations frame(const Array& out, const Array& state) const {
    Expectations expected;
    for (const auto& [name, old] : {std::pair{"out", out}, std::pair{"state", state}}) {
      Expected& own = expected[name] = {std::vector<double>(old.elements()), std::vector<float>(old.elements())};
      parallel_ranges(old.elements(), 1 << 20,
                      [&, &from = old](i64 begin, i64 end) { from.read(begin, end - begin, &own.value[begin]); });
    }
    const auto fill = [&](const char* name, i64 rows, i64 first, i64 end, double value) {
      std::vector<double>& values = expected[name].value;
      const i64 width = static_cast<i64>(values.size()) / std::max<i64>(rows, 1);
      std::fill(values.begin() + first * width, values.begin() + end * width, value);
    };
    fill("out", tokens, first_spoilt, end_spoilt, NAN);
    for (i64 b = 0; b < count(); ++b) {
      if (slots[b] < 0) fill("out", tokens, starts[b], starts[b + 1], 0);
      if (is_spoilt(b) && last_slot(b) >= 0) fill("state", pool, slots[b], slots[b] + 1, NAN);
    }
    return expected;
  }

  void add_to(Problem& problem) const {
    const auto add = [&](const char* name, const std::vector<i64>& values) {
      problem.operands.push_back(
          Operand::input(name, Array::generate(index, {static_cast<i64>(values.size())},
                                               [&](i64 i) { return static_cast<double>(values[i]); })));
    };
    add("cu_seqlens", starts);
    add("slots", slots);
    if (!has_state.empty()) add("has_state", has_state);
    if (!steps.empty()) add("step_slots", steps);
    problem.bad_index = bad_index;
  }

 private:
  static void blot(const Array& array, i64 row) {
    const std::vector<double> values(array.elements() / array.shape()[0], NAN);
    array.write(row * static_cast<i64>(values.size()), static_cast<i64>(values.size()), values.data());
  }
};

inline std::vector<std::pair<std::string, RaggedBatch>> common_batches() {
  using Batch = RaggedBatch;
  const auto spoiling = [](Batch batch, const char* words, std::vector<i64> sequences, i64 first, i64 end) {
    batch.bad_index = words;
    batch.spoilt = std::move(sequences);
    batch.first_spoilt = first;
    batch.end_spoilt = end;
    return batch;
  };
  const auto with_start = [](i64 entry, i64 value) {
    Batch batch = Batch::of({2, 3, 4, 5, 2, 1, 70});
    batch.starts[entry] = value;
    return batch;
  };
  Batch fresh = Batch::of({40, 0, 2, 0, 33});
  fresh.has_state = {0, 0, 0, 1, 1};
  Batch one_fresh = Batch::of({1, 1, 1});
  one_fresh.has_state = {1, 0, 1};
  Batch wrapping = Batch::of({3, 20}, {0, (i64{1} << 32) + 1});
  wrapping.index = DType::i64;
  Batch none = Batch::of({});
  none.tokens = 20;
  return {
      {"decoding", Batch::of({1, 1, 1})},
      {"decoding_with_padding", Batch::of({1, 2, 0, 1, 1}, {0, 1, 2, -1, 4})},
      {"decoding_without_state", one_fresh},
      {"decoding_slot_out_of_range", spoiling(Batch::of({1, 1, 1}, {0, 3, 2}), "slots[1] is 3", {1}, 1, 2)},
      {"as_many_tokens_as_sequences", Batch::of({1, 1, 1, 10, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 1})},
      {"mixed", Batch::of({1, 0, 13, 16, 17, 64, 2, 35})},
      {"no_sequences", none},
      {"no_tokens", Batch::of({0, 0})},
      {"padding_slot", Batch::of({2, 40, 20}, {0, -1, 2})},
      {"without_state", fresh},
      {"one_token_to_another_slot", Batch::of({1}, {}, 1).with_steps({{0, 1}})},
      {"drafts", Batch::of({4, 2}, {}, 4).with_steps({{0, 1}, {1, 2}, {2, 3}, {3, 4}, {4, 5}, {5, 0}})},
      {"shared_prefix", Batch::of({70, 19}, {0, 0}, 4).with_steps({{0, 1}, {31, 2}, {45, 3}, {69, 4}, {88, 5}})},
      {"one_slot_written_twice", Batch::of({50}).with_steps({{1, 0}, {20, 0}, {41, 0}})},
      {"slot_out_of_range", spoiling(Batch::of({2, 40, 20}, {0, 3, 2}), "slots[1] is 3", {1}, 2, 42)},
      {"i64_slots_do_not_wrap", spoiling(wrapping, "slots[1] is 4294967297", {1}, 3, 23)},
      {"step_slot_out_of_range",
       spoiling(Batch::of({3, 20}).with_steps({{1, 2}, {9, 7}, {22, 0}}), "step_slots[1] is 2", {}, 0, 0)},
      {"lengths_decrease", spoiling(with_start(3, 4), "cu_seqlens[3] is 4", {1, 2, 3}, 2, 14)},
      {"length_past_the_tokens", spoiling(with_start(3, 1 << 30), "cu_seqlens[3] is 1073741824", {2, 3}, 5, 14)},
      {"negative_length", spoiling(with_start(1, -5), "cu_seqlens[1] is -5", {0, 1}, 0, 5)},
  };
}

}  // namespace anywarp::conformance
