#pragma once

// The checks of a ragged batch, for an operation that has `cu_seqlens`, `slots`, `has_state`, `step_slots` and `state`.

#include <unordered_map>

#include "core/arguments.hpp"
#include "core/fail.hpp"

namespace anywarp {

/// `first` is the operation's first tensor, with a row for each of the `tokens`.
template <class Op>
void check_sequences(const char* name, const Op& op, const Argument& first, std::int64_t tokens) {
  const Argument slots(name, "slots", op.slots);
  slots.has_type({DType::i32, DType::i64}).has_rank(1, "[B]").has_contiguous_rows();
  const auto check = [&](const char* own, const Tensor& tensor, std::int64_t size, const Argument& source,
                         const char* reason) {
    if (!tensor.present()) return;
    Argument(name, own, tensor)
        .has_type({DType::i32, DType::i64})
        .has_shape({size}, source, reason)
        .has_contiguous_rows();
  };
  check("cu_seqlens", op.cu_seqlens, op.slots.shape(0) + 1, slots, "where each sequence starts and the last ends");
  check("has_state", op.has_state, op.slots.shape(0), slots, "one for each sequence");
  check("step_slots", op.step_slots, tokens, first, "one for each token");
}

template <class Op>
void check_sequence_indices(const char* name, const Op& op) {
  using Indices = std::vector<std::int64_t>;
  const Indices starts = read_indices(op.cu_seqlens);
  const Indices slots = read_indices(op.slots);
  const Indices has_state = op.has_state.present() ? read_indices(op.has_state) : Indices(slots.size(), 1);
  const Indices steps = read_indices(op.step_slots);
  for (std::size_t i = 0; i < starts.size(); ++i) {
    if (starts[i] < 0 || starts[i] > op.out.shape(0))
      fail("{}: cu_seqlens[{}] is {}; there are {} tokens", name, i, starts[i], op.out.shape(0));
    if (i > 0 && starts[i] < starts[i - 1])
      fail("{}: cu_seqlens[{}] is {}, after {}; a running total cannot decrease", name, i, starts[i], starts[i - 1]);
  }

  const auto check_slot = [&](const char* own, std::size_t index, std::int64_t slot) {
    if (slot >= op.state.shape(0))
      fail("{}: {}[{}] is {}; state has {} slots, and a negative one is none", name, own, index, slot,
           op.state.shape(0));
  };
  std::unordered_map<std::int64_t, std::size_t> writers;
  const auto write = [&](const char* own, std::size_t index, std::int64_t slot, std::size_t sequence) {
    check_slot(own, index, slot);
    if (slot >= 0 && writers.emplace(slot, sequence).first->second != sequence) {
      fail("{}: {}[{}] is {}; sequences {} and {} cannot both write that slot", name, own, index, slot, writers[slot],
           sequence);
    }
  };
  for (std::size_t b = 0; b < slots.size(); ++b) {
    check_slot("slots", b, slots[b]);
    if (op.step_slots.present()) {
      for (std::int64_t t = starts[b]; slots[b] >= 0 && t < starts[b + 1]; ++t) write("step_slots", t, steps[t], b);
    } else if (starts[b] < starts[b + 1] || has_state[b] == 0) {
      write("slots", b, slots[b], b);
    }
  }
  for (std::size_t b = 0; b < slots.size(); ++b) {
    const auto writer = writers.find(slots[b]);
    if (has_state[b] != 0 && starts[b] < starts[b + 1] && writer != writers.end() && writer->second != b) {
      fail("{}: slots[{}] is {}; sequence {} cannot read a slot that sequence {} writes", name, b, slots[b], b,
           writer->second);
    }
  }
}

}  // namespace anywarp
