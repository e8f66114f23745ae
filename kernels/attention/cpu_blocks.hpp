#pragma once

// A block of keys and values, from any cache or from the new tokens, as floats in the order that the products take.

#include "kernels/attention/unit.hpp"
#include "kernels/cpu_head_vectors.hpp"

AW_BEGIN_ISA
namespace anywarp::cpu {
inline namespace AW_ISA {

inline constexpr int block_keys = 64;

/// It lives in scratch memory, so it has no constructor.
class StagedBlock {
  using Problem = attention::Problem;
  using Addresses = attention::KeyAddresses[block_keys];

 public:
  static AW_INLINE int value_stride(const Problem& p) { return ceil_div(p.value_size, 64) * 64; }

  /// A unit's blocks come in order.
  __attribute__((noinline)) void stage(const Problem& p, const attention::Unit& unit, int index) {
    if (index == unit.first_block) locate(p, unit, index, addresses_[index % 2]);
    const Addresses& own = addresses_[index % 2];
    Addresses& next = addresses_[(index + 1) % 2];
    locate(p, unit, lesser(index + 1, unit.end_block - 1), next);
    const attention::KeyBlock block = unit.block(index, block_keys);
    const int begin = block.begin - block.first, end = block.end - block.first;
    stage_keys({p.key_format(block.cached), p.half, p.head_size}, own, end);

    const HeadLayout layout(p.value_format(block.cached), p.half, p.value_size);
    const float scale = block.cached ? p.v_scale.at<PlainMemory>(unit.head) : 1;
    const int stride = value_stride(p);
    for (int key = 0; key < end;) {
      float* rows = values + key * stride;
      int count = 1;
      if (key < begin || own[key].value == nullptr) {
        std::fill_n(rows, stride, 0.0F);
      } else if (!layout.is_strided()) {
        with_cache_type(layout.dtype, [&](auto dtype) AW_INLINED {
          const Elements vector(own[key].value, dtype);
          for_each_vector(layout.size,
                          [&](int d, int live) AW_INLINED { store(rows + d, vector.load(d, live) * scale); });
        });
      } else {
        while (count < lesser(lanes, end - key) &&
               own[key + count].value == own[key].value + count * size_of(layout.dtype))
          ++count;
        stage_value_run(layout, own[key].value, next[key].value, count, scale, rows, stride);
      }
      key += count;
    }
    // The product takes whole patches. What it makes of these is dropped, but a subnormal would slow it.
    for (int key = 0; index == unit.first_block && key < block_keys; ++key)
      std::fill(values + key * stride + p.value_size, values + (key + 1) * stride, 0.0F);
  }

  /// Keys [first, end) of the block after `index`, and their values. A core has few misses in flight, so the products
  /// ask for a few at a time.
  AW_INLINE void prefetch(const HeadLayout& key_layout, const HeadLayout& value_layout, int index, int first,
                          int end) const {
    for (int key = first; key < end; ++key) {
      const attention::KeyAddresses& next = addresses_[(index + 1) % 2][key];
      key_layout.prefetch(next.key);
      if (!value_layout.is_strided()) value_layout.prefetch(next.value);
    }
  }

  alignas(64) float keys[max_head_size * block_keys];     // By element, then key.
  alignas(64) float values[block_keys * max_value_size];  // By key.

 private:
  /// Null in a page that the cache lacks.
  static void locate(const Problem& p, const attention::Unit& unit, int index, Addresses& all) {
    const attention::KeyBlock block = unit.block(index, block_keys);
    const i64 key_pitch = (block.cached ? p.k_cache : p.k).slot_pitch,
              value_pitch = (block.cached ? p.v_cache : p.v).slot_pitch;
    for (int key = 0; key < block_keys;) {
      const int position = block.nearest_live(key);
      const int page = attention::page_of<PlainMemory>(p, unit, block, position).value();
      const bool is_lacking = lacks_page(p, block, page);
      all[key] = is_lacking ? attention::KeyAddresses{} : addresses_of(p, unit, block, position, page);
      const int in_page = block.cached ? p.page_size - position % p.page_size : block_keys;
      const int end = is_lacking || !block.is_live(key) ? key + 1 : key + lesser(in_page, block.end - position);
      for (++key; key < lesser(end, block_keys); ++key)
        all[key] = {all[key - 1].key + key_pitch, all[key - 1].value + value_pitch};
    }
  }

  /// Those in a lacking page become NaN.
  void stage_keys(const HeadLayout& layout, const Addresses& own, int end) {
    for (int first = 0; first < block_keys; first += lanes) {
      if (first >= end) {
        for (int d = 0; d < layout.size; ++d) store(keys + d * block_keys + first, Floats{});
        continue;
      }
      for (int i = 0; i < lanes; ++i) {
        const char* key = own[first + i].key;
        if (key == nullptr) std::memset(spare_[i], layout.dtype == DType::fp8_fnuz ? 0x80 : 0xff, sizeof spare_[i]);
        joined_[i] = key != nullptr ? layout.joined(key, spare_[i]).at(0) : spare_[i];
      }
      with_cache_type(layout.dtype, [&](auto dtype) {
        for (int d = 0; d < layout.size; d += lanes) {
          Floats square[lanes];
          load_square<decltype(dtype)::value>(
              square, [&](int i) { return joined_[i] + d * size_of(dtype); }, layout.size - d);
          AW_UNROLLED
          for (int i = 0; i < lanes; ++i) store(keys + (d + i) * block_keys + first, square[i]);
        }
      });
    }
  }

  /// Of `count` tokens that are neighbours in each element's row.
  static void stage_value_run(const HeadLayout& layout, const char* first, const char* next, int count, float scale,
                              float* rows, int stride) {
    const i64 pitch = layout.element_pitch();
    with_cache_type(layout.dtype, [&](auto dtype) {
      for (int d = 0; d < layout.size; d += lanes) {
        for (int i = 0; i < lanes; i += 2) __builtin_prefetch(next + (d + i) * pitch, 0, 2);
        Floats square[lanes];
        load_square<decltype(dtype)::value>(
            square, [&](int i) { return first + lesser(d + i, layout.size - 1) * pitch; }, count);
        AW_UNROLLED
        for (int i = 0; i < lanes; ++i) {
          if (i < count) store(rows + i * stride + d, square[i] * scale);
        }
      }
    });
  }

  template <class Function>
  static AW_INLINE void with_cache_type(DType dtype, Function function) {
    with_type<DType::bf16, DType::f16, DType::fp8, DType::fp8_fnuz>(dtype, function);
  }

  /// The transpose of the first `live` elements at each `row_at(i)`.
  template <DType dtype, class RowAt>
  static AW_INLINE void load_square(Floats (&square)[lanes], RowAt row_at, int live) {
    if (live >= lanes) {
      AW_UNROLLED
      for (int i = 0; i < lanes; ++i) square[i] = Elements(row_at(i), dtype).load(0);
    } else {
      alignas(64) float partial[lanes][lanes];
      _Pragma("GCC unroll 1") for (int i = 0; i < lanes; ++i)
          store(partial[i], Elements(row_at(i), dtype).load(0, live));
      AW_UNROLLED
      for (int i = 0; i < lanes; ++i) square[i] = load(partial[i]);
    }
    transpose(square);
  }

  Addresses addresses_[2];
  const char* joined_[lanes];
  alignas(64) char spare_[lanes][2 * max_head_size];
};

}  // namespace AW_ISA
}  // namespace anywarp::cpu
AW_END_ISA
