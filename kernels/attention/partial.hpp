#pragma once

// A row's softmax over some of its keys, and the one merge of such partial results.

#include "backends/maths.hpp"

namespace anywarp::attention {

struct alignas(8) SoftmaxState {
  float row_max;  // Near the largest score, and never minus infinity.
  float sum;      // Of 2^((score - row_max) · rate).
};

/// With `columns` of its accumulator.
template <int columns>
struct Partial {
  SoftmaxState state{lowest_float, 0};
  float values[columns] = {};

  /// Takes in `part(0)` to `part(count - 1)`, in that order. There are `most` at most, whose loads are in flight
  /// together.
  template <int most, class Part>
  AW_SHARED_CODE void merge(int count, float rate, Part part) {
    Partial parts[most];
    float row_max = state.row_max;
    AW_UNROLL
    for (int i = 0; i < most; ++i) {
      parts[i] = part(lesser(i, count - 1));
      row_max = running_max(row_max, parts[i].state.row_max);
    }
    const float kept = power_of_two((state.row_max - row_max) * rate);
    state = {row_max, state.sum * kept};
    AW_UNROLL
    for (int c = 0; c < columns; ++c) values[c] *= kept;
    AW_UNROLL
    for (int i = 0; i < most; ++i) {
      if (i >= count) continue;
      const float weight = power_of_two((parts[i].state.row_max - row_max) * rate);
      state.sum += parts[i].state.sum * weight;
      AW_UNROLL
      for (int c = 0; c < columns; ++c) values[c] += parts[i].values[c] * weight;
    }
  }

  /// The same for any number, a `batch` at a time.
  template <int batch = 8, class Part>
  AW_SHARED_CODE void merge_many(int count, float rate, Part part) {
    AW_ROLLED
    for (int first = 0; first < count; first += batch)
      merge<batch>(lesser(count - first, batch), rate, [&](int i) { return part(first + i); });
  }

  /// Another lane's. By a whole `Warp`.
  template <class Warp>
  AW_SHARED_CODE Partial of_lane(int lane) const {
    const auto other = [&](float own) { return bit_cast<float>(Warp::of_lane(bit_cast<int>(own), lane)); };
    Partial result{{other(state.row_max), other(state.sum)}};
    AW_UNROLL
    for (int c = 0; c < columns; ++c) result.values[c] = other(values[c]);
    return result;
  }

  // Four columns at a time, as they lie in memory.
  AW_SHARED_CODE void set_chunk(int index, const Chunk& floats) {
    AW_UNROLL
    for (int c = 0; c < 4; ++c) values[4 * index + c] = element<float>(floats, c);
  }
  AW_SHARED_CODE Chunk chunk(int index) const {
    const float* four = values + 4 * index;
    return {{bit_cast<u32>(four[0]), bit_cast<u32>(four[1]), bit_cast<u32>(four[2]), bit_cast<u32>(four[3])}};
  }
};

}  // namespace anywarp::attention
