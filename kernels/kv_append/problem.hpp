#pragma once

#include <anywarp/kv_append.hpp>

#include "kernels/cache_writes.hpp"

namespace anywarp::kv_append {

/// An item is two pieces of one head's key, half a vector apart, and the same of its value.
template <class T>
struct Pieces : CacheWrites {
  // A run of items are the same pieces of successive tokens, which the split layout puts side by side.
  int log2_run;

  static Pieces of(const KvAppend& op) { return {CacheWrites::of(op), op.layout == CacheLayout::split ? 4 : 0}; }

  AW_SHARED_CODE i64 count() const { return ceil_div<i64>(tokens, run()) * run() * heads * span(); }
  AW_SHARED_CODE int run() const { return 1 << log2_run; }
  AW_SHARED_CODE int span() const { return ceil_div(greater(pieces, value_pieces), 2); }

  template <class Memory>
  AW_SHARED_CODE void apply(i64 index) const {
    const i64 item = index >> log2_run;
    const auto first = static_cast<int>(item % span());
    const auto head = static_cast<int>(item / span() % heads);
    const auto token = static_cast<int>(item / span() / heads * run() + (index & (run() - 1)));
    if (token >= tokens) return;
    const int own[2] = {first, first + span()};
    Chunk keys[2];
    Chunk values[2];
    AW_UNROLL
    for (int i = 0; i < 2; ++i) {
      keys[i] = k.format.load<T, Memory>(k.at(0, token, head), lesser(own[i], pieces - 1));
      values[i] = v.format.load<T, Memory>(v.at(0, token, head), own[i] < value_pieces ? own[i] : 0);
    }
    // Last, since narrowing an i64 waits for it.
    const Place to = place_of<Memory>(token);
    if (!to.is_written) return;
    AW_UNROLL
    for (int i = 0; i < 2; ++i) {
      if (own[i] < pieces)
        k_cache.format.store<T, Memory>(k_cache.at(to.page, to.slot, head), own[i], keys[i], k_scale.at<Memory>(head));
      if (own[i] < value_pieces)
        v_cache.format.store<T, Memory>(v_cache.at(to.page, to.slot, head), own[i], values[i],
                                        v_scale.at<Memory>(head));
    }
  }
};

}  // namespace anywarp::kv_append
