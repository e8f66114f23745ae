#pragma once

// The products of a tile of few rows, as in decoding. Transposing a block would cost more than its product, so it is
// converted in registers, and the lanes go along the sum.

#include "kernels/attention/cpu_blocks.hpp"

AW_BEGIN_ISA
namespace anywarp::cpu {
inline namespace AW_ISA {

/// Dense rows of floats, whose dot products with a few vectors at a time are wanted.
struct FewRows {
  static constexpr int patch_rows = 4, most_rows = 2 * patch_rows, vectors = registers / 8;

  const float* floats;
  int rows, length;

  /// `load_at(vector, index)` gives a vector's `index`th register.
  template <class LoadAt>
  AW_INLINE void multiply(LoadAt load_at, float* results, int stride) const {
    int row = 0;
    for (; row + patch_rows <= rows; row += patch_rows) patch<patch_rows>(row, load_at, results, stride);
    if (rows - row == 3) patch<3>(row, load_at, results, stride);
    if (rows - row == 2) patch<2>(row, load_at, results, stride);
    if (rows - row == 1) patch<1>(row, load_at, results, stride);
  }

 private:
  template <int height, class LoadAt>
  AW_INLINE void patch(int first_row, LoadAt load_at, float* results, int stride) const {
    constexpr int squares = (height * vectors + lanes - 1) / lanes;
    Floats sums[squares][lanes] = {};
    for (int index = 0; index < length / lanes; ++index) {
      Floats own[vectors];
      AW_UNROLLED
      for (int i = 0; i < vectors; ++i) own[i] = load_at(i, index);
      AW_UNROLLED
      for (int row = 0; row < height; ++row) {
        Floats factors = load(floats + (first_row + row) * length + index * lanes);
        keep_in_order(factors);  // Or each FMA would load it again.
        AW_UNROLLED
        for (int i = row * vectors; i < (row + 1) * vectors; ++i)
          sums[i / lanes][i % lanes] += factors * own[i % vectors];
      }
    }
    float totals[squares * lanes];
    AW_UNROLLED
    for (int i = 0; i < squares; ++i) store(totals + i * lanes, reduce_each(sums[i], Sum{}));
    AW_UNROLLED
    for (int row = 0; row < height; ++row)
      std::memcpy(results + (first_row + row) * stride, totals + row * vectors, sizeof(float) * vectors);
  }
};

class FewRowScores {
 public:
  static AW_INLINE bool takes(int rows, const HeadLayout& keys) {
    return rows <= FewRows::most_rows && keys.size % lanes == 0;
  }

  /// For keys [begin, end) of the block, whose values it prefetches. The rows of `scores` are a block long.
  __attribute__((noinline)) static void compute(const FewRows queries, const HeadLayout keys, const HeadLayout& values,
                                                const BlockAddresses& addresses, int begin, int end, float* scores) {
    constexpr int count = FewRows::vectors;
    const auto &own = addresses.own(), &next = addresses.next();
    // Each may lie in its own page of memory. Asked for together, their TLB misses overlap.
    for (int key = 0; key < block_keys; ++key) {
      __builtin_prefetch(own[key].value, 0, 2);
      __builtin_prefetch(next[key].key, 0, 2);
    }
    with_cache_type(keys.dtype, [&](auto type) AW_INLINED {
      constexpr DType dtype = decltype(type)::value;
      const i64 chunk_pitch = loads_chunks(dtype) ? keys.chunk_pitch() : 16;
      const i64 pitch = chunk_pitch * lanes * size_of(dtype) / 16;
      alignas(64) char spare[count][2 * max_head_size];
      for (int key = begin / count * count; key < end; key += count) {
        const char* firsts[count];
        for (int i = 0; i < count; ++i) {
          firsts[i] = loads_chunks(dtype) ? own[key + i].key : keys.joined(own[key + i].key, spare[i]).at(0);
          if (!values.is_strided()) keys.prefetch<3>(own[lesser(key + i + 4, block_keys - 1)].key);
          values.is_strided() ? prefetch_share(values, own[key + i].value, key + i)
                              : values.prefetch(own[key + i].value);
        }
        queries.multiply([&](int i, int index)
                             AW_INLINED { return load_key<dtype>(firsts[i] + index * pitch, chunk_pitch); },
                         scores + key, block_keys);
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
      const auto low = load<Piece>(first), high = load<Piece>(first + chunk_pitch);
#if __has_builtin(__builtin_shufflevector)
      const auto both = __builtin_shufflevector(low, high, 0, 1, 2, 3);  // GCC would load the elements one by one.
#else
      const i64 __attribute__((vector_size(32))) both{low[0], low[1], high[0], high[1]};
#endif
      return Elements(&both, dtype).load(0);
    }
    return Elements(first, dtype).load(0);
  }
};

/// For values that run along the tokens, as the split layout's do.
struct FewRowValues {
  /// Whether each register's keys are neighbours. Dead ones never are, since they share an address.
  static AW_INLINE bool takes(const HeadLayout& values, const BlockAddresses& addresses) {
    if (!values.is_strided() || values.size % lanes != 0) return false;
    const auto& own = addresses.own();
    bool are_neighbours = true;
    for (int key = 0; key < block_keys; ++key)
      are_neighbours &= own[key].value == own[key & -lanes].value + key % lanes * size_of(values.dtype);
    return are_neighbours;
  }

  /// outputs = outputs · kept + the product · scale. It prefetches the next block's keys.
  __attribute__((noinline)) static void add(const FewRows probabilities, const HeadLayout& keys,
                                            const HeadLayout values, const BlockAddresses& addresses, const float* kept,
                                            float scale, float* outputs, int stride) {
    constexpr int count = FewRows::vectors;
    const auto& own = addresses.own();
    const i64 pitch = values.element_pitch();
    const int share = ceil_div(block_keys * count, values.size);
    alignas(64) float products[FewRows::most_rows * max_value_size];
    with_cache_type(values.dtype, [&](auto dtype) AW_INLINED {
      for (int d = 0, key = 0; d < values.size; d += count, key += share) {
        for (int next = key; next < lesser(key + share, block_keys); ++next)
          prefetch_share(keys, addresses.next()[next & -16].key, next);
        probabilities.multiply(
            [&](int i, int index) AW_INLINED {
              const char* first = own[index * lanes].value;
              asm volatile(""
                           : "+r"(first));  // Or the compiler would keep all the values for the next rows, and spill.
              return Elements(first + (d + i) * pitch, dtype).load(0);
            },
            products + d, values.size);
      }
    });
    for (int row = 0; row < probabilities.rows; ++row) {
      for (int d = 0; d < values.size; d += lanes) {
        float* total = outputs + row * stride + d;
        store(total, load(total) * kept[row] + load(products + row * values.size + d) * scale);
      }
    }
  }

 private:
  /// A chunk of 16 neighbouring keys is four lines. Each key asks for a sixteenth of the chunks, so that the memory is
  /// read in its own order.
  static AW_INLINE void prefetch_share(const HeadLayout& keys, const char* first, int key) {
    const int chunks = keys.size * size_of(keys.dtype) / 16;
    for (int chunk = key % 16 * chunks / 16; chunk < (key % 16 + 1) * chunks / 16; ++chunk) {
      for (int byte = 0; byte < 256; byte += 64) __builtin_prefetch(first + chunk * keys.chunk_pitch() + byte, 0, 2);
    }
  }
};

}  // namespace AW_ISA
}  // namespace anywarp::cpu
AW_END_ISA
