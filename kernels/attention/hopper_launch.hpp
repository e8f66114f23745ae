#pragma once

// What the launches of Hopper's kernels have in common: their tensor maps, and what they can take.

#include <algorithm>

#include "kernels/attention/hopper_loads.hpp"
#include "kernels/attention/variants.hpp"

namespace anywarp::attention {

inline bool has_small_pages(const Problem& p) { return !p.encoder && p.page_size % group_keys != 0; }

inline bool permutes_values(const Problem& p) {
  return p.values_run_along_tokens && p.page_size == group_keys && p.v_cache.format.element_pitch == 2 * group_keys;
}

/// Of the vectors in `pages` pages of `slots` slots. Two elements of fp8 count as one.
inline sm90::MapShape map_shape(const Problem& p, const HeadVectors& vectors, int slots, int pages) {
  const auto wide = [](i64 value) { return static_cast<std::uint64_t>(value); };
  // An axis of one element may have any stride, so it is given one that TMA accepts.
  const auto pitch = [&](i64 bytes, int extent) { return wide(extent > 1 ? bytes : 16); };
  sm90::MapShape shape{
      vectors.data,
      4,
      {wide((&vectors == &p.v_cache ? p.value_size : p.head_size) / (vectors.format.fp8 ? 2 : 1)), wide(slots),
       wide(p.kv_heads), wide(pages)},
      {pitch(vectors.slot_pitch, slots), pitch(vectors.head_pitch, p.kv_heads), pitch(vectors.page_pitch, pages)},
      2,
      group_keys,
      sm90::box_row_bytes,
      /*swizzled=*/true};
  const auto set_rows = [&](i64 elements, int rows, i64 row_pitch, int box_bytes) {
    shape.extents[0] = wide(elements);
    shape.extents[1] = shape.box_rows = rows;
    shape.pitches[0] = wide(row_pitch);
    shape.box_bytes = box_bytes;
  };
  if (p.values_run_along_tokens && &vectors == &p.k_cache) {
    set_rows(8 * i64{slots}, p.pieces(), vectors.format.chunk_pitch, sm90::box_row_bytes);
    shape.swizzled = false;
  } else if (permutes_values(p) && &vectors == &p.v_cache) {
    set_rows(64, p.head_size / 4, sm90::box_row_bytes, sm90::box_row_bytes);
  } else if (p.values_run_along_tokens && &vectors == &p.v_cache) {
    set_rows(slots, p.head_size, vectors.format.element_pitch, 2 * group_keys);
  }
  return shape;
}

inline bool has_cache(const Problem& p) { return !p.encoder && p.pages > 0; }
inline sm90::MapShape cached_shape(const Problem& p, const HeadVectors& cache) {
  return map_shape(p, cache, p.page_size, p.pages);
}
inline sm90::MapShape fresh_shape(const Problem& p, const HeadVectors& fresh) {
  return map_shape(p, fresh, p.tokens, p.encoder ? int{p.sequences} : 1);
}

inline VectorMaps maps_of(const Problem& p, const HeadVectors& cache, const HeadVectors& fresh) {
  if (has_small_pages(p)) return {};
  return {has_cache(p) ? sm90::encode_map(cached_shape(p, cache)) : sm90::TensorMap{},
          p.has_new_keys ? sm90::encode_map(fresh_shape(p, fresh)) : sm90::TensorMap{}};
}

inline bool ascends(const sm90::MapShape& shape) {
  return std::all_of(std::begin(shape.pitches), std::end(shape.pitches),
                     [](std::uint64_t pitch) { return pitch > 0 && pitch < std::uint64_t{1} << 40; });
}

inline constexpr const char* rows_must_ascend = "it needs rows that ascend in steps of 16 bytes";

/// Apart from the head sizes.
inline const char* reason_to_decline(const Problem& p) {
  if (p.k_cache.format.fp8 && (p.k_cache.format.fnuz || p.has_new_keys))
    return "it takes an fp8 cache of e4m3fn that already holds the new tokens";
  const bool plain_cache = is_plain(p.k_cache) && is_plain(p.v_cache);
  if ((p.k_cache.format.fp8 || has_small_pages(p)) && !plain_cache)
    return "it takes fp8, or pages that are no multiple of 16, in aligned nhd or hnd";
  const bool new_mapped = !p.has_new_keys || (is_plain(p.k) && is_plain(p.v) && ascends(fresh_shape(p, p.k)) &&
                                              ascends(fresh_shape(p, p.v)));
  const bool in_order = p.values_run_along_tokens ? p.k_cache.format.packed && p.k_cache.slot_pitch == 16 : plain_cache;
  const bool cache_mapped = !has_cache(p) || has_small_pages(p) ||
                            (in_order && ascends(cached_shape(p, p.k_cache)) && ascends(cached_shape(p, p.v_cache)));
  return has_plain_rows(p) && new_mapped && cache_mapped ? nullptr : rows_must_ascend;
}

/// The second launch, where the schedule needs one.
void launch_merge(const Stream& stream, const Arguments& a);

Variant decode_variant();
std::vector<Variant> encoder_variants();

}  // namespace anywarp::attention
