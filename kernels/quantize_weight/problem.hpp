#pragma once

// quantize_weight as a lane sees it. A row is read twice, the second time from the cache; the tiers differ only in
// how the lanes of a row agree on its largest magnitude.

#include <anywarp/quantize_weight.hpp>

#include "backends/views.hpp"
#include "core/arguments.hpp"

namespace anywarp::quantize_weight {

template <class T, class Memory>
struct Problem {
  static constexpr int per_chunk = 16 / sizeof(T);

  GlobalRows w;
  char* q;
  i64 q_stride;
  float* scale;
  i64 scale_stride;
  int k;
  bool q_aligned;

  static Problem of(const QuantizeWeight& op) {
    return {GlobalRows::of(op.w), static_cast<char*>(op.q.data()),
            op.q.stride(0),       static_cast<float*>(op.scale.data()),
            op.scale.stride(0),   static_cast<int>(op.w.shape(1)),
            rows_aligned(op.q, 4)};
  }

  /// As the bits of a float, which order as the magnitudes do and put NaN above all.
  AW_SHARED_CODE u32 largest_magnitude(int row, int lane, int lanes) const {
    u32 largest = 0;
    for (int first = lane * per_chunk; first < k; first += lanes * per_chunk) {
      const Chunk chunk = load(row, first);
      AW_UNROLL
      for (int i = 0; i < per_chunk; ++i) largest = greater(largest, bit_cast<u32>(element<T>(chunk, i)) & 0x7fffffffU);
    }
    return largest;
  }

  AW_SHARED_CODE void quantize(int row, int lane, int lanes, u32 largest_of_row) const {
    const float step = greater(bit_cast<float>(largest_of_row) / 127, 1e-12F);  // Keeps a NaN.
    if (lane == 0) Memory::store(scale + row * scale_stride, step);
    for (int first = lane * per_chunk; first < k; first += lanes * per_chunk) {
      const Chunk chunk = load(row, first);
      AW_UNROLL
      for (int at = 0; at < per_chunk; at += 4) {
        u32 bytes = 0;
        AW_UNROLL
        for (int i = 0; i < 4; ++i) bytes |= round_to_byte(element<T>(chunk, at + i) / step) << (8 * i);
        store(row, first + at, bytes);
      }
    }
  }

 private:
  AW_SHARED_CODE Chunk load(int row, int first) const {
    return load_ragged<sizeof(T), Memory>(w.row(row), i64{first} * i64{sizeof(T)}, i64{k} * i64{sizeof(T)});
  }

  /// Adding 1.5 · 2^23 rounds to even and leaves the integer in the low bits.
  static AW_SHARED_CODE u32 round_to_byte(float value) {
    const bool is_nan = (bit_cast<u32>(value) & 0x7fffffffU) > 0x7f800000U;
    return is_nan ? 0U : bit_cast<u32>(lesser(greater(value, -127.0F), 127.0F) + 0x1.8p23F) & 0xffU;
  }

  AW_SHARED_CODE void store(int row, int first, u32 bytes) const {
    char* address = q + row * q_stride + first;
    if (q_aligned && first + 4 <= k) {
      Memory::store(address, bytes);
    } else {
      for (int i = 0; i < 4 && first + i < k; ++i) Memory::store(address + i, static_cast<u8>(bytes >> (8 * i)));
    }
  }
};

}  // namespace anywarp::quantize_weight
