#pragma once

#include "backends/kokkos/space.hpp"
#include "backends/views.hpp"

namespace anywarp::generic {

AW_SHARED_CODE float widen(std::int8_t value) { return value; }
template <class T>
AW_SHARED_CODE float widen(T value) {
  return to_float(value);
}

/// `count` elements from element `first` of a row, as floats. They are all live, and on a GPU aligned to 16 bytes.
template <class T, int count>
AW_SHARED_CODE void load_whole(const char* row, int first, float (&values)[count]) {
  const T* elements = reinterpret_cast<const T*>(row) + first;
  if constexpr (on_gpu) {
    constexpr int per_chunk = 16 / sizeof(T);
    AW_UNROLL
    for (int at = 0; at < count; at += per_chunk) {
      const auto chunk = PlainMemory::load<Chunk>(elements + at);
      AW_UNROLL
      for (int w = 0; w < 4; ++w) {
        if constexpr (std::is_same_v<T, std::int8_t>) {
          int8_to_floats(chunk.word[w], values + at + 4 * w);
        } else {
          for (int i = w * per_chunk / 4; i < (w + 1) * per_chunk / 4; ++i) values[at + i] = element<T>(chunk, i);
        }
      }
    }
  } else {
    // Left as a loop for the vectoriser, which does worse once it has been unrolled.
    AW_VECTORISE
    for (int i = 0; i < count; ++i) values[i] = widen(elements[i]);
  }
}

/// Where the runs of a row of `length` stop being fit for `load_whole`.
AW_SHARED_CODE int whole_runs_end(int length, int run, bool aligned) {
  return aligned || !on_gpu ? length / run * run : 0;
}

/// `load_whole` if the caller knows the run to be `whole`. Else at any alignment, with zeros from `length` on.
template <class T, int count, bool whole>
AW_SHARED_CODE void load_run(const char* row, int first, int length, float (&values)[count],
                             std::bool_constant<whole> /*tag*/) {
  if constexpr (whole) {
    load_whole<T>(row, first, values);
  } else {
    AW_UNROLL
    for (int i = 0; i < count; ++i) {
      values[i] = first + i < length ? widen(reinterpret_cast<const T*>(row)[first + i]) : 0.0F;
    }
  }
}

}  // namespace anywarp::generic
