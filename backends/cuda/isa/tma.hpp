#pragma once

// Copies by Hopper's copy engine. One thread issues each.

#include "backends/cuda/sm90/boxes.hpp"
#include "isa/mbarrier.hpp"

namespace anywarp::sm90 {

struct CachePolicy {
  std::uint64_t bits;

  static AW_DEVICE CachePolicy of(Eviction eviction) {
    CachePolicy policy;
    if (eviction == Eviction::first) {
      asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy.bits));
    } else if (eviction == Eviction::normal) {
      // Not evict_normal: reads of one line by many blocks are then no longer merged on their way to the L2.
      asm("createpolicy.fractional.L2::evict_unchanged.b64 %0;" : "=l"(policy.bits));
    } else {
      asm("createpolicy.fractional.L2::evict_last.b64 %0;" : "=l"(policy.bits));
    }
    return policy;
  }
  static AW_DEVICE CachePolicy of(bool used_once) { return of(used_once ? Eviction::first : Eviction::normal); }
};

AW_DEVICE void store_word(void* address, u32 word, CachePolicy policy) {
  asm volatile("st.global.L2::cache_hint.b32 [%0], %1, %2;" ::"l"(address), "r"(word), "l"(policy.bits) : "memory");
}

AW_DEVICE void store_words(void* address, std::uint64_t words, CachePolicy policy) {
  asm volatile("st.global.L2::cache_hint.b64 [%0], %1, %2;" ::"l"(address), "l"(words), "l"(policy.bits) : "memory");
}

AW_DEVICE void store_chunk(void* address, const Chunk& chunk, CachePolicy policy) {
  asm volatile("st.global.L2::cache_hint.v4.b32 [%0], {%1, %2, %3, %4}, %5;" ::"l"(address), "r"(chunk.word[0]),
               "r"(chunk.word[1]), "r"(chunk.word[2]), "r"(chunk.word[3]), "l"(policy.bits)
               : "memory");
}

/// Copies a box to `offset`, a multiple of 1024, and signals `filled`.
AW_DEVICE void load_box(int offset, const Box& box, Barrier filled, CachePolicy policy) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(ptx::shared_address(offset)),
      "l"(&box.map), "r"(box.col), "r"(box.row), "r"(box.group), "r"(filled.address), "l"(policy.bits)
      : "memory");
}

/// The same from stack `stack` of a map of four axes.
AW_DEVICE void load_box(int offset, const Box& box, int stack, Barrier filled, CachePolicy policy) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1, {%2, %3, %4, %5}], [%6], %7;" ::"r"(ptx::shared_address(offset)),
      "l"(&box.map), "r"(box.col), "r"(box.row), "r"(box.group), "r"(stack), "r"(filled.address), "l"(policy.bits)
      : "memory");
}

/// The first into both blocks of a cluster of two, with one read of the L2.
AW_DEVICE void load_box_for_pair(int offset, const Box& box, Barrier filled, CachePolicy policy) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster.L2::cache_hint"
      " [%0], [%1, {%2, %3, %4}], [%5], %6, %7;" ::"r"(ptx::shared_address(offset)),
      "l"(&box.map), "r"(box.col), "r"(box.row), "r"(box.group), "r"(filled.address), "h"(u16{3}), "l"(policy.bits)
      : "memory");
}

/// Copies contiguous bytes, in multiples of 16.
AW_DEVICE void load_bytes(int offset, const void* address, int bytes, Barrier filled, CachePolicy policy) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1], %2, [%3], %4;" ::
          "r"(ptx::shared_address(offset)),
      "l"(address), "r"(bytes), "r"(filled.address), "l"(policy.bits)
      : "memory");
}

/// As `prefetch_line`.
AW_DEVICE void prefetch_box(const Box& box, CachePolicy policy) {
  asm volatile("cp.async.bulk.prefetch.tensor.3d.L2.global.L2::cache_hint [%0, {%1, %2, %3}], %4;" ::"l"(&box.map),
               "r"(box.col), "r"(box.row), "r"(box.group), "l"(policy.bits));
}

AW_DEVICE void prefetch_box(const Box& box, int stack) {
  asm volatile("cp.async.bulk.prefetch.tensor.4d.L2.global [%0, {%1, %2, %3, %4}];" ::"l"(&box.map), "r"(box.col),
               "r"(box.row), "r"(box.group), "r"(stack));
}

/// Copies a box out from `offset`.
AW_DEVICE void store_box(const Box& box, int offset) {
  asm volatile("cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%1, %2, %3}], [%4];" ::"l"(&box.map),
               "r"(box.col), "r"(box.row), "r"(box.group), "r"(ptx::shared_address(offset))
               : "memory");
}
AW_DEVICE void commit_stores() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

/// Until all but this thread's last `pending` groups of stores have read their shared memory.
template <int pending>
AW_DEVICE void wait_stores() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(pending) : "memory");
}

AW_DEVICE void prefetch_map(const TensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map)); }

}  // namespace anywarp::sm90
