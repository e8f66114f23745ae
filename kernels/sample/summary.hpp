#pragma once

// One SM reads a large vocabulary slowly. So all of them first reduce it to summaries, and a row's own block then reads
// only the batches that may matter.

#include "kernels/sample/problem.hpp"

namespace anywarp::sample {

/// The logits that a thread loads at a time: pieces of eight, interleaved with those of its neighbours.
inline constexpr int batch = 32;

/// NaN, from a logit or from two infinities, weighs nothing.
AW_SHARED_CODE float relative_weight(float logit, float largest, float rate) {
  return power_of_two(running_max(-200, (logit - largest) * rate));
}

/// A batch's three largest logits, and its weight relative to the first.
struct __attribute__((aligned(16), may_alias)) Summary {
  float first, second, third, mass;

  static AW_SHARED_CODE Summary of(const float (&logits)[batch], const Settings& settings) {
    Summary own{minus_infinity(), minus_infinity(), minus_infinity(), 0};
    AW_UNROLL
    for (const float logit : logits) {
      // A NaN passes through `lesser`, and `running_max` drops it.
      own.third = running_max(own.third, lesser(logit, own.second));
      own.second = running_max(own.second, lesser(logit, own.first));
      own.first = running_max(own.first, logit);
    }
    if (settings.needs_whole_mass()) {
      AW_UNROLL
      for (int i = 0; i < batch; ++i) own.mass += relative_weight(logits[i], own.first, settings.rate);
    }
    return own;
  }
};

/// An item is one batch, of those that `lanes` neighbours take.
template <int lanes>
struct Summaries {
  Problem p;
  Summary* data;  // Null where there are none.
  int per_row;

  static Summaries of(const Sample& op, void* workspace) {
    const Problem p = Problem::of(op);
    // A row may start up to seven places into its first piece.
    return {p, static_cast<Summary*>(workspace), ceil_div(p.vocabulary + 7, batch * lanes) * lanes};
  }

  AW_SHARED_CODE i64 count() const { return i64{p.logits.live} * per_row; }
  AW_SHARED_CODE Summary* of_row(int row) const { return data != nullptr ? data + i64{row} * per_row : nullptr; }
  /// Of the batch that starts at `place`.
  static AW_SHARED_CODE int index_of(int place) { return place / (batch * lanes) * lanes + place / 8 % lanes; }

  template <class Memory>
  AW_SHARED_CODE void apply(i64 item) const {
    const auto row = static_cast<int>(item / per_row);
    const auto index = static_cast<int>(item % per_row);
    const Logits<Memory> logits(p, row);
    const Settings settings = p.settings<Memory>(row);
    float values[batch];
    logits.load(index / lanes * lanes * batch + 8 * (index % lanes), 8 * lanes, logits.end, values);
    Memory::store(data + item, Summary::of(values, settings));
  }
};

}  // namespace anywarp::sample
