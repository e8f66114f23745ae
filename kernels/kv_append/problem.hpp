#pragma once

#include <anywarp/kv_append.hpp>

#include "kernels/paged_cache.hpp"

namespace anywarp::kv_append {

/// An item is eight elements of one head's key, and the same of its value.
template <class T>
struct Pieces {
  HeadVectors k, v, k_cache, v_cache;
  const int* slots;
  int tokens, heads, pieces, pages, page_size;
  float k_scale, v_scale;

  static Pieces of(const KvAppend& op) {
    const PagedCache cache(op);
    return {HeadVectors::of_tokens(op.k),
            HeadVectors::of_tokens(op.v),
            cache.keys(),
            cache.values(),
            static_cast<const int*>(op.slots.data()),
            static_cast<int>(op.k.shape(0)),
            cache.heads(),
            static_cast<int>(op.k.shape(2) / 8),
            cache.pages(),
            cache.page_size(),
            op.k_scale,
            op.v_scale};
  }

  AW_SHARED_CODE i64 count() const { return i64{tokens} * heads * pieces; }

  template <class Memory>
  AW_SHARED_CODE void apply(i64 index) const {
    const auto piece = static_cast<int>(index % pieces);
    const auto head = static_cast<int>(index / pieces % heads);
    const auto token = static_cast<int>(index / pieces / heads);
    const int slot = Memory::template load<int>(slots + token);
    const Chunk key = k.format.load<T, Memory>(k.at(0, token, head), piece);
    const Chunk value = v.format.load<T, Memory>(v.at(0, token, head), piece);
    const int page = slot / page_size;
    if (slot < 0 || page >= pages) return;
    k_cache.format.store<T, Memory>(k_cache.at(page, slot % page_size, head), piece, key, k_scale);
    v_cache.format.store<T, Memory>(v_cache.at(page, slot % page_size, head), piece, value, v_scale);
  }
};

}  // namespace anywarp::kv_append
