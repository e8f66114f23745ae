#pragma once

#include <anywarp/fp8_to_fnuz.hpp>

#include "backends/views.hpp"
#include "core/arguments.hpp"

namespace anywarp::fp8_to_fnuz {

struct Problem {
  MatrixStack b, b_scale, q, scale;
  int n, k;
  i64 rows;  // Of all groups.
  bool q_aligned;

  static Problem of(const Fp8ToFnuz& op) {
    const Tensor stack = with_groups(op.b);
    return {MatrixStack::of(op.b),
            MatrixStack::of(op.b_scale),
            MatrixStack::of(op.q),
            MatrixStack::of(op.scale),
            static_cast<int>(stack.shape(1)),
            static_cast<int>(stack.shape(2)),
            stack.shape(0) * stack.shape(1),
            rows_aligned(op.q, 16)};
  }

  /// One lane's share of a row, and of the scales whose blocks start in it.
  template <class Memory>
  AW_SHARED_CODE void convert(i64 index, int lane, int lanes) const {
    if (index >= rows) return;
    const auto group = static_cast<int>(index / n);
    const auto row = static_cast<int>(index % n);
    for (int first = 16 * lane; first < k; first += 16 * lanes) {
      Chunk chunk = load_ragged<1, Memory>(b.at(group, row), first, k);
      for (u32& word : chunk.word) word = fp8_as_fnuz(word);
      char* to = q.at(group, row) + first;
      if (q_aligned && first + 16 <= k) {
        Memory::store(to, chunk);
      } else {
        AW_UNROLL
        for (int i = 0; i < 16; ++i) {
          if (first + i < k) Memory::store(to + i, static_cast<u8>(chunk.word[i / 4] >> (i % 4 * 8)));
        }
      }
      if (row % 128 != 0 || first % 128 != 0) continue;
      const auto old_scale = Memory::template load<float>(b_scale.at(group, row / 128, first / 128));
      Memory::store(scale.at(group, row / 128, first / 128), 2 * old_scale);
    }
  }
};

}  // namespace anywarp::fp8_to_fnuz
