#pragma once

// Hopper's barriers, and the copies that signal them without the copy engine.

#include "isa/ptx.hpp"

namespace anywarp::sm90 {

/// True in one lane of a whole warp, in a way that lets the compiler keep what follows in uniform registers.
AW_DEVICE bool elect_one() {
  u32 elected;
  asm volatile("{ .reg .pred one; elect.sync _|one, 0xffffffff; selp.u32 %0, 1, 0, one; }" : "=r"(elected));
  return elected != 0;
}

using ptx::lane_here;

/// From a `ptx::shared_address`. A register plus a uniform one then takes no instruction.
template <class T>
AW_DEVICE T load_at(u32 address) {
  return *static_cast<const T*>(__cvta_shared_to_generic(address));
}

AW_DEVICE int total_of_warp(int value) { return __reduce_add_sync(~0U, value); }
AW_DEVICE u32 greatest_of_warp(u32 value) { return __reduce_max_sync(~0U, value); }

/// NaN if either is.
AW_DEVICE float greater_or_nan(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

AW_DEVICE u32 least_of_pairs(u32 a, u32 b) { return __vminu2(a, b); }
AW_DEVICE u32 greatest_of_pairs(u32 a, u32 b) { return __vmaxu2(a, b); }

AW_DEVICE int rank_in_cluster() {
  int rank;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  return rank;
}

/// The same place in the shared memory of another block of the cluster.
AW_DEVICE u32 address_in_block(u32 address, int rank) {
  u32 mapped;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(mapped) : "r"(address), "r"(rank));
  return mapped;
}

AW_DEVICE void cluster_barrier() {
  asm volatile("barrier.cluster.arrive.relaxed;\nbarrier.cluster.wait;" ::: "memory");
}

/// The same in two steps, each by whole warps. A warp that needs nothing of the others need not wait.
AW_DEVICE void arrive_at_cluster() { asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory"); }
AW_DEVICE void wait_for_cluster() { asm volatile("barrier.cluster.wait.aligned;" ::: "memory"); }

/// An asynchronous copy of 4 bytes, for what the copy engine cannot address.
AW_DEVICE void copy_word(int offset, const void* address) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(ptx::shared_address(offset)), "l"(address) : "memory");
}

/// Completes a phase when its arrivals, and the bytes that they announced, are all in.
struct Barrier {
  u32 address;

  AW_DEVICE void init(int arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals));
  }
  AW_DEVICE void arrive() const { asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory"); }
  AW_DEVICE void arrive_expecting(int bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes) : "memory");
  }
  /// Once this thread's `copy_word`s and `copy_chunk`s so far have landed.
  AW_DEVICE void arrive_after_copies() const {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(address) : "memory");
  }
  AW_DEVICE void arrive_in_block(int rank) const {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(address_in_block(address, rank)) : "memory");
  }
  /// Whether `wait` would return at once. If so, this serves in its place.
  AW_DEVICE bool is_done(u32 parity) const {
    u32 done;
    asm volatile(
        "{ .reg .pred done; mbarrier.test_wait.parity.shared::cta.b64 done, [%1], %2; selp.u32 %0, 1, 0, done; }"
        : "=r"(done)
        : "r"(address), "r"(parity)
        : "memory");
    return done != 0;
  }
  AW_DEVICE void wait(u32 parity) const {
    asm volatile(
        "{ .reg .pred done;\n"
        "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
        "@!done bra again; }" ::"r"(address),
        "r"(parity)
        : "memory");
  }
};

/// By each thread that stored to shared memory, before the barrier after which wgmma or the copy engine reads it.
AW_DEVICE void publish_shared_writes() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

/// After `Barrier::init`, before the block or the cluster goes on.
AW_DEVICE void publish_barriers() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }

/// One of the block's numbered barriers, from 1, which opens when `threads` have arrived or waited at it.
AW_DEVICE void wait_at(int barrier, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}
AW_DEVICE void arrive_at(int barrier, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

/// The same as `copy_word` for 16 bytes, or for 16 zeros unless it is `live`.
AW_DEVICE void copy_chunk(int offset, const void* address, bool live = true) { ptx::cp_async(offset, address, live); }

AW_DEVICE void wait_for_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

/// The same in groups: until all but this thread's last `pending` have landed.
AW_DEVICE void commit_copies() { ptx::cp_async_commit(); }
template <int pending>
AW_DEVICE void wait_for_copies_but() {
  ptx::cp_async_wait<pending>();
}

/// Four floats into another block's shared memory, whose barrier counts their bytes.
AW_DEVICE void send_floats(u32 address, const float* values, u32 barrier) {
  asm volatile(
      "st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%1, %2, %3, %4}, [%5];" ::"r"(address),
      "f"(values[0]), "f"(values[1]), "f"(values[2]), "f"(values[3]), "r"(barrier)
      : "memory");
}

/// By a whole warpgroup.
template <int registers>
AW_DEVICE void give_up_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(registers));
}
template <int registers>
AW_DEVICE void take_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(registers));
}

}  // namespace anywarp::sm90
