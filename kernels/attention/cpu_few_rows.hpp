#pragma once

// The scores of a tile of few rows, as in decoding. Transposing a block of keys would cost more than the product, so
// they are converted in registers, and the lanes go along a head's elements.

#include "kernels/attention/cpu_blocks.hpp"

AW_BEGIN_ISA
namespace anywarp::cpu {
inline namespace AW_ISA {

class FewRowScores {
  static constexpr int patch_rows = 4, patch_keys = registers / 8;

 public:
  static constexpr int most_rows = 2 * patch_rows;

  static AW_INLINE bool takes(int rows, const HeadLayout& keys) { return rows <= most_rows && keys.size % lanes == 0; }

  /// The rows of `queries` are dense, and those of `scores` a block long.
  AW_INLINE FewRowScores(const HeadLayout& keys, int rows, const float* queries, float* scores)
      : keys_(keys), rows_(rows), queries_(queries), scores_(scores) {}

  /// For keys [begin, end) of the block, whose values it prefetches.
  __attribute__((noinline)) void compute(const HeadLayout& values, const BlockAddresses& addresses, int begin,
                                         int end) const {
    const auto &own = addresses.own(), &next = addresses.next();
    // Each may lie in its own page of memory. Asked for together, their TLB misses overlap.
    for (int key = 0; key < block_keys; ++key) {
      __builtin_prefetch(own[key].value, 0, 2);
      __builtin_prefetch(next[key].key, 0, 2);
    }
    with_cache_type(keys_.dtype, [&](auto type) AW_INLINED {
      constexpr DType dtype = decltype(type)::value;
      alignas(64) char spare[patch_keys][2 * max_head_size];
      for (int key = begin / patch_keys * patch_keys; key < end; key += patch_keys) {
        const char* keys[patch_keys];
        for (int i = 0; i < patch_keys; ++i) {
          keys[i] = loads_chunks(dtype) ? own[key + i].key : keys_.joined(own[key + i].key, spare[i]).at(0);
          keys_.prefetch<3>(own[lesser(key + i + 4, block_keys - 1)].key);
          values.is_strided() ? prefetch_share(values, own[key + i].value, key + i)
                              : values.prefetch(own[key + i].value);
        }
        int row = 0;
        for (; row + patch_rows <= rows_; row += patch_rows) patch<dtype, patch_rows>(keys, row, key);
        if (rows_ - row == 3) patch<dtype, 3>(keys, row, key);
        if (rows_ - row == 2) patch<dtype, 2>(keys, row, key);
        if (rows_ - row == 1) patch<dtype, 1>(keys, row, key);
      }
    });
  }

 private:
  /// Neighbouring keys' values share their lines, so each of 16 asks for a sixteenth of the elements.
  static AW_INLINE void prefetch_share(const HeadLayout& values, const char* value, int key) {
    const i64 pitch = values.element_pitch();
    const int share = values.size / 16;
    for (int d = key % 16 * share; d < (key % 16 + 1) * share; d += pitch < 64 ? 2 : 1)
      __builtin_prefetch(value + d * pitch, 0, 2);
  }

  /// Whether a vector comes from whole chunks of a key, which then need not be neighbours.
  static constexpr bool loads_chunks(DType dtype) { return lanes * size_of(dtype) >= 16; }

  template <DType dtype>
  static AW_INLINE Floats load_key(const char* first, i64 chunk_pitch) {
    if constexpr (lanes * size_of(dtype) == 32) {
      using Piece = i64 __attribute__((vector_size(16)));
      using Pieces = i64 __attribute__((vector_size(32)));
      const auto low = load<Piece>(first), high = load<Piece>(first + chunk_pitch);
      const Pieces both{low[0], low[1], high[0], high[1]};
      return Elements(&both, dtype).load(0);
    }
    return Elements(first, dtype).load(0);
  }

  template <DType dtype, int rows>
  AW_INLINE void patch(const char* const (&keys)[patch_keys], int first_row, int first_key) const {
    constexpr int squares = (rows * patch_keys + lanes - 1) / lanes;
    const int size = keys_.size;
    const float* queries = queries_ + first_row * size;
    Floats sums[squares][lanes] = {};
    const i64 chunk_pitch = loads_chunks(dtype) ? keys_.chunk_pitch() : 16;
    const i64 pitch = chunk_pitch * lanes * size_of(dtype) / 16;
    i64 byte = 0;
    for (int d = 0; d < size; d += lanes, byte += pitch) {
      Floats own[patch_keys];
      AW_UNROLLED
      for (int i = 0; i < patch_keys; ++i) own[i] = load_key<dtype>(keys[i] + byte, chunk_pitch);
      AW_UNROLLED
      for (int row = 0; row < rows; ++row) {
        Floats query = load(queries + row * size + d);
        keep_in_order(query);  // Or each FMA would load it again.
        AW_UNROLLED
        for (int i = row * patch_keys; i < (row + 1) * patch_keys; ++i)
          sums[i / lanes][i % lanes] += query * own[i % patch_keys];
      }
    }
    float totals[squares * lanes];
    AW_UNROLLED
    for (int i = 0; i < squares; ++i) store(totals + i * lanes, reduce_each(sums[i], Sum{}));
    float* scores = scores_ + first_row * block_keys + first_key;
    AW_UNROLLED
    for (int row = 0; row < rows; ++row)
      std::memcpy(scores + row * block_keys, totals + row * patch_keys, sizeof(float) * patch_keys);
  }

  const HeadLayout keys_;
  int rows_;
  const float* queries_;
  float* scores_;
};

}  // namespace AW_ISA
}  // namespace anywarp::cpu
AW_END_ISA
