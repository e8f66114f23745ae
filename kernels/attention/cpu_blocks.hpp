#pragma once

// A block of keys and values, from any cache or from the new tokens, as floats in the order that the products take.

#include "kernels/attention/unit.hpp"
#include "kernels/cpu_head_vectors.hpp"

AW_BEGIN_ISA
namespace anywarp::cpu {
inline namespace AW_ISA {

inline constexpr int block_keys = 64;

template <class Function>
AW_INLINE void with_cache_type(DType dtype, Function function) {
  with_type<DType::bf16, DType::f16, DType::fp8, DType::fp8_fnuz>(dtype, function);
}

/// Where a unit's block lies, and its next. A dead key has the addresses of the nearest live one. It lives in scratch
/// memory, so it has no constructor.
class BlockAddresses {
  using Problem = attention::Problem;
  using Addresses = attention::KeyAddresses[block_keys];

 public:
  /// A unit's blocks come in order.
  __attribute__((noinline)) void advance(const Problem& p, const attention::Unit& unit, int index) {
    turn_ = index % 2;
    if (index == unit.first_block) lacks_[turn_] = locate(p, unit, index, all_[turn_]);
    lacks_[1 - turn_] = locate(p, unit, lesser(index + 1, unit.end_block - 1), all_[1 - turn_]);
  }

  AW_INLINE const Addresses& own() const { return all_[turn_]; }
  AW_INLINE const Addresses& next() const { return all_[1 - turn_]; }
  AW_INLINE bool lacks_any_page() const { return lacks_[turn_]; }

  /// Keys [first, end) of the next block, and their values if those have a layout. A core has few misses in flight, so
  /// the products ask for a few at a time.
  AW_INLINE void prefetch(const HeadLayout& keys, const HeadLayout* values, int first, int end) const {
    for (int key = first; key < end; ++key) {
      keys.prefetch(next()[key].key);
      if (values != nullptr && !values->is_strided()) values->prefetch(next()[key].value);
    }
  }

 private:
  /// Null in a page that the cache lacks. Returns whether there is one.
  static bool locate(const Problem& p, const attention::Unit& unit, int index, Addresses& all) {
    const attention::KeyBlock block = unit.block(index, block_keys);
    const i64 key_pitch = (block.cached ? p.k_cache : p.k).slot_pitch,
              value_pitch = (block.cached ? p.v_cache : p.v).slot_pitch;
    bool lacks_any = false;
    for (int key = 0; key < block_keys;) {
      const int position = block.nearest_live(key);
      const int page = attention::page_of<PlainMemory>(p, unit, block, position).value();
      const bool is_lacking = lacks_page(p, block, page);
      lacks_any = lacks_any || is_lacking;
      all[key] = is_lacking ? attention::KeyAddresses{} : addresses_of(p, unit, block, position, page);
      const int in_page = block.cached ? p.page_size - position % p.page_size : block_keys;
      const int end = is_lacking || !block.is_live(key) ? key + 1 : key + lesser(in_page, block.end - position);
      for (++key; key < lesser(end, block_keys); ++key)
        all[key] = {all[key - 1].key + key_pitch, all[key - 1].value + value_pitch};
    }
    return lacks_any;
  }

  Addresses all_[2];
  bool lacks_[2];
  int turn_;
};

/// It lives in scratch memory too.
class StagedBlock {
 public:
  static AW_INLINE int value_stride(const attention::Problem& p) { return ceil_div(p.value_size, 64) * 64; }

  /// The product takes whole patches. What it makes of the padding is dropped, but a subnormal would slow it.
  void clear_padding(const attention::Problem& p) {
    const int stride = value_stride(p);
    for (int key = 0; stride > p.value_size && key < block_keys; ++key)
      std::fill(values + key * stride + p.value_size, values + (key + 1) * stride, 0.0F);
  }

  /// Those in a lacking page become NaN.
  __attribute__((noinline)) void stage_keys(const HeadLayout& layout, const BlockAddresses& addresses, int end) {
    const auto& own = addresses.own();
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

  /// Those of keys [first, end). The ones before `begin` are dead. It `prefetches` the next block's, if they are
  /// strided.
  __attribute__((noinline)) void stage_values(const HeadLayout& layout, const BlockAddresses& addresses, int first,
                                              int begin, int end, float scale, int stride, bool prefetches) {
    const auto &own = addresses.own(), &next = addresses.next();
    for (int key = first; key < end;) {
      float* rows = values + (key - first) * stride;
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
        stage_value_run(layout, own[key].value, prefetches ? next[key].value : nullptr, count, scale, rows, stride);
      }
      key += count;
    }
  }

  alignas(64) float keys[max_head_size * block_keys];     // By element, then key.
  alignas(64) float values[block_keys * max_value_size];  // By key.

 private:
  /// Of `count` tokens that are neighbours in each element's row. `next` may be null.
  static void stage_value_run(const HeadLayout& layout, const char* first, const char* next, int count, float scale,
                              float* rows, int stride) {
    const i64 pitch = layout.element_pitch();
    with_cache_type(layout.dtype, [&](auto dtype) {
      for (int d = 0; d < layout.size; d += lanes) {
        for (int i = 0; next != nullptr && i < lanes; i += 2) __builtin_prefetch(next + (d + i) * pitch, 0, 2);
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

  const char* joined_[lanes];
  alignas(64) char spare_[lanes][2 * max_head_size];
};

}  // namespace AW_ISA
}  // namespace anywarp::cpu
AW_END_ISA
