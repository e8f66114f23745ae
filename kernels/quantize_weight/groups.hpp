#pragma once

#include <anywarp/quantize_weight.hpp>

#include "backends/views.hpp"

namespace anywarp::quantize_weight {

/// 4-bit weights. An item is one group, which is read twice, the second time from the cache.
template <class T>
struct Groups {
  static constexpr int per_chunk = 16 / sizeof(T);

  MatrixStack w, q, scale, zero;
  int rows, k, size;

  static Groups of(const QuantizeWeight& op) {
    return {MatrixStack::of(op.w),
            MatrixStack::of(op.q),
            MatrixStack::of(op.scale),
            MatrixStack::of(op.zero),
            static_cast<int>(op.w.shape(0)),
            static_cast<int>(op.w.shape(1)),
            op.group_size};
  }

  AW_SHARED_CODE i64 count() const { return i64{rows} * ceil_div(k, size); }

  template <class Memory>
  AW_SHARED_CODE void apply(i64 index) const {
    const auto row = static_cast<int>(index / ceil_div(k, size));
    const auto group = static_cast<int>(index % ceil_div(k, size));
    // Past the row's end they are zeros, which the range includes anyway.
    const auto for_each_pair = [&](auto function) {
      for (int first = group * size; first < lesser(k, (group + 1) * size); first += per_chunk) {
        const Chunk chunk = load_ragged<sizeof(T), Memory>(w.at(0, row), first * i64{sizeof(T)}, k * i64{sizeof(T)});
        AW_UNROLL
        for (int i = 0; i < per_chunk; i += 2) function(first + i, element<T>(chunk, i), element<T>(chunk, i + 1));
      }
    };
    float low = 0;
    float high = 0;
    u32 largest = 0;
    for_each_pair([&](int /*at*/, float even, float odd) {
      low = lesser(lesser(low, even), odd);
      high = greater(greater(high, even), odd);
      largest = greater(largest, greater(bit_cast<u32>(even) & 0x7fffffffU, bit_cast<u32>(odd) & 0x7fffffffU));
    });
    const float step = largest > 0x7f800000U ? bit_cast<float>(largest) : greater((high - low) / 15, 1e-12F);
    const int offset = rounded(-low / step);
    Memory::store(scale.at(0, row, group), step);
    Memory::store(zero.at(0, row, group), static_cast<u8>(offset));
    for_each_pair([&](int at, float even, float odd) {
      const auto nibble = [&](float value) { return lesser(greater(rounded(value / step) + offset, 0), 15); };
      if (at < k) Memory::store(q.at(0, row, at / 2), static_cast<u8>(nibble(even) | nibble(odd) << 4));
    });
  }

 private:
  /// To even, for a value within ±16 or NaN, which gives 0. Adding 1.5 · 2^23 leaves the integer in the low bits.
  static AW_SHARED_CODE int rounded(float value) {
    const bool is_nan = (bit_cast<u32>(value) & 0x7fffffffU) > 0x7f800000U;
    return is_nan ? 0 : bit_cast<int>(value + 0x1.8p23F) - 0x4b400000;
  }
};

}  // namespace anywarp::quantize_weight
