#pragma once

// Hopper's barriers in shared memory, and the ring of stages that is built on them.

#include "isa/ptx.hpp"

namespace anywarp::sm90 {

inline constexpr int warpgroup_threads = 128;

/// True in one lane of a whole warp, in a way that lets the compiler keep what follows in uniform registers.
AW_DEVICE bool elect_one() {
  u32 elected;
  asm volatile("{ .reg .pred one; elect.sync _|one, 0xffffffff; selp.u32 %0, 1, 0, one; }" : "=r"(elected));
  return elected != 0;
}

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
  /// Once this thread's `copy_word`s so far have landed.
  AW_DEVICE void arrive_after_copies() const {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(address) : "memory");
  }
  AW_DEVICE void arrive_in_block(int rank) const {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(address_in_block(address, rank)) : "memory");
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

/// A position in a ring of stages that one producer fills and several consumer warps drain. Each side steps its own.
template <int stages>
class Ring {
 public:
  static constexpr int shared_bytes = 16 * stages;

  AW_DEVICE explicit Ring(int shared_base) : base_(ptx::shared_address(shared_base)) {}

  /// By one thread, before a block barrier.
  AW_DEVICE void init(int consumer_warps, int producer_arrivals = 1) const {
    for (int stage = 0; stage < stages; ++stage) {
      full(stage).init(producer_arrivals);
      empty(stage).init(consumer_warps);
    }
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }

  AW_DEVICE int stage() const { return stage_; }
  AW_DEVICE void advance() {
    stage_ = stage_ + 1 == stages ? 0 : stage_ + 1;
    parity_ ^= stage_ == 0 ? 1U : 0U;
  }

  AW_DEVICE void advance(int steps) {
    parity_ ^= (stage_ + steps) / stages & 1;
    stage_ = (stage_ + steps) % stages;
  }

  /// Waits until the stage is free, and returns the barrier that `bytes` of copies must then signal.
  AW_DEVICE Barrier acquire(int bytes) const {
    const Barrier filled = wait_free();
    filled.arrive_expecting(bytes);
    return filled;
  }
  /// The same for a producer that makes its own arrivals.
  AW_DEVICE Barrier wait_free() const {
    empty(stage_).wait(parity_ ^ 1U);
    return full(stage_);
  }

  AW_DEVICE void wait_filled() const { full(stage_).wait(parity_); }
  /// By every consumer warp, whole, once it has read the stage.
  AW_DEVICE void release(int stage) const {
    __syncwarp();
    if (simt::thread_index() % 32 == 0) empty(stage).arrive();
  }
  /// The same for a stage that both blocks of a pair fill.
  AW_DEVICE void release_to_pair(int stage) const {
    __syncwarp();
    if (simt::thread_index() % 32 < 2) empty(stage).arrive_in_block(simt::thread_index() % 32);
  }

 private:
  AW_DEVICE Barrier full(int stage) const { return {base_ + 16 * stage}; }
  AW_DEVICE Barrier empty(int stage) const { return {base_ + 16 * stage + 8}; }

  u32 base_;
  int stage_ = 0;
  u32 parity_ = 0;
};

/// By each thread that stored to shared memory, before the barrier after which wgmma or the copy engine reads it.
AW_DEVICE void publish_shared_writes() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

/// The same in every lane, in a way that the compiler can see, so that what follows from it is in uniform registers.
AW_DEVICE int warpgroup_index() {
  return static_cast<int>(simt::shuffle(static_cast<u32>(simt::thread_index()) / warpgroup_threads, 0));
}

/// A block of `consumers` warpgroups and a producer after them. Where an even share of the registers is too small,
/// the producer is a whole warpgroup that hands its own over; otherwise it is only the warps that it needs.
template <int consumers, bool hands_over, int producer_warps = 1>
struct Roles {
  static_assert(!hands_over || consumers == 2 || consumers == 3);
  static constexpr int threads = consumers * warpgroup_threads + (hands_over ? warpgroup_threads : 32 * producer_warps);

  // Each side calls its own, whole.
  static AW_DEVICE void become_producer() {
    if constexpr (hands_over) asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(consumers == 2 ? 56 : 32));
  }
  static AW_DEVICE void become_consumer() {
    if constexpr (hands_over) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(consumers == 2 ? 224 : 160));
  }
};

}  // namespace anywarp::sm90
