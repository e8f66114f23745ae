#pragma once

#include <anywarp/kv_append.hpp>

#include "kernels/paged_cache.hpp"

namespace anywarp::kv_append {

/// An item is two pieces of one head's key, half a vector apart, and the same of its value.
template <class T>
struct Pieces {
  HeadVectors k, v, k_cache, v_cache;
  IndexVector slots;
  int tokens, heads, pieces, pages, page_size;
  float k_scale, v_scale;
  // A run of items are the same pieces of successive tokens, which the split layout puts side by side.
  int log2_run;

  static Pieces of(const KvAppend& op) {
    const PagedCache cache(op);
    return {HeadVectors::of_tokens(op.k),
            HeadVectors::of_tokens(op.v),
            cache.keys(),
            cache.values(),
            IndexVector::of(op.slots),
            static_cast<int>(op.k.shape(0)),
            cache.heads(),
            static_cast<int>(op.k.shape(2) / 8),
            cache.pages(),
            cache.page_size(),
            op.k_scale,
            op.v_scale,
            op.layout == CacheLayout::split ? 4 : 0};
  }

  AW_SHARED_CODE i64 count() const { return ceil_div<i64>(tokens, run()) * run() * heads * span(); }
  AW_SHARED_CODE int run() const { return 1 << log2_run; }
  AW_SHARED_CODE int span() const { return ceil_div(pieces, 2); }

  template <class Memory>
  AW_SHARED_CODE void apply(i64 index) const {
    const i64 place = index >> log2_run;
    const auto first = static_cast<int>(place % span());
    const auto head = static_cast<int>(place / span() % heads);
    const auto token = static_cast<int>(place / span() / heads * run() + (index & (run() - 1)));
    if (token >= tokens) return;
    // An odd last piece is simply written twice.
    const int own[2] = {first, first + span() < pieces ? first + span() : first};
    Chunk keys[2];
    Chunk values[2];
    AW_UNROLL
    for (int i = 0; i < 2; ++i) {
      keys[i] = k.format.load<T, Memory>(k.at(0, token, head), own[i]);
      values[i] = v.format.load<T, Memory>(v.at(0, token, head), own[i]);
    }
    // Last, since narrowing an i64 waits for it.
    const int slot = slots.at<Memory>(token);
    const int page = slot / page_size;
    if (slot < 0 || page >= pages) return;
    AW_UNROLL
    for (int i = 0; i < 2; ++i) {
      k_cache.format.store<T, Memory>(k_cache.at(page, slot % page_size, head), own[i], keys[i], k_scale);
      v_cache.format.store<T, Memory>(v_cache.at(page, slot % page_size, head), own[i], values[i], v_scale);
    }
  }
};

}  // namespace anywarp::kv_append
