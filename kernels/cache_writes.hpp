#pragma once

// What kv_append and rope_append have in common: new tokens, and the slots of a paged cache that they go to.

#include <unordered_map>

#include "backends/divisor.hpp"
#include "kernels/paged_cache.hpp"

namespace anywarp {

struct CacheWrites {
  HeadVectors k, v, k_cache, v_cache;
  IndexVector slots;
  CacheScale k_scale, v_scale;
  int tokens, heads, pages;
  Divisor page_size;
  int pieces, value_pieces;  // There are none of the latter if the values are part of the keys.

  struct Place {
    int page, slot;
    bool is_written;
  };

  template <class Op>
  static CacheWrites of(const Op& op) {
    const PagedCache cache(op);
    return {HeadVectors::of_tokens(op.k),
            HeadVectors::of_tokens(op.v),
            cache.keys(),
            cache.values(),
            IndexVector::of(op.slots),
            cache.key_scale(),
            cache.value_scale(),
            static_cast<int>(op.k.shape(0)),
            cache.heads(),
            cache.pages(),
            cache.page_size(),
            static_cast<int>(op.k.shape(2) / 8),
            cache.values_are_in_keys() ? 0 : cache.value_size() / 8};
  }

  template <class Memory>
  AW_SHARED_CODE Place place_of(int token) const {
    const int slot = slots.at<Memory>(token);
    const int page = greater(slot, 0) / page_size;
    return {page, slot - page * page_size, slot >= 0 && page < pages};
  }

  template <class Op>
  static void check(const char* name, const Op& op) {
    const Argument k(name, "k", op.k);
    k.has_type({DType::f16, DType::bf16}).has_rank(3, "[T, Hkv, D]").has_contiguous_rows();
    check_head_size(name, "k", op.k.shape(2));
    const PagedCache cache(op);
    cache.check(name, "k", op.k);
    k.has_shape({op.k.shape(0), cache.heads(), op.k.shape(2)}, Argument(name, "k_cache", op.k_cache), "the same heads");
    Argument(name, "v", op.v)
        .has_type({op.k.dtype()})
        .has_shape({op.k.shape(0), cache.heads(), cache.value_size()}, k,
                   "one value for each key, of v_cache's head size")
        .has_contiguous_rows();
    Argument(name, "slots", op.slots)
        .has_type({DType::i32, DType::i64})
        .has_shape({op.k.shape(0)}, k, "one slot for each token")
        .has_contiguous_rows();
    // The kernels saturate an i64 to 32 bits, which must leave it out of range.
    if (const i64 room = i64{cache.pages()} * cache.page_size(); op.slots.dtype() == DType::i64 && room > INT32_MAX)
      fail("{}: the cache has {} slots; with i64 slots it may have {} at most", name, room, INT32_MAX);
    if (op.k_scale == 0 || op.v_scale == 0) fail("{}: k_scale or v_scale is 0; values are divided by them", name);
  }

  template <class Op>
  static void check_slots(const char* name, const Op& op) {
    const PagedCache cache(op);
    const std::vector<std::int64_t> slots = read_indices(op.slots);
    std::unordered_map<std::int64_t, std::size_t> writers;
    for (std::size_t token = 0; token < slots.size(); ++token) {
      if (slots[token] < 0) continue;
      if (slots[token] / cache.page_size() >= cache.pages()) {
        fail("{}: slots[{}] is {}; the cache has {} pages of {}, and a negative slot is skipped", name, token,
             slots[token], cache.pages(), cache.page_size());
      }
      if (!writers.emplace(slots[token], token).second) {
        fail("{}: slots[{}] is {}, as slots[{}] is; two tokens cannot share a slot", name, token, slots[token],
             writers[slots[token]]);
      }
    }
  }
};

}  // namespace anywarp
