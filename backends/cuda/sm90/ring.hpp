#pragma once

// A block's producer and consumers, and the ring of stages between them.

#include "isa/sm90.hpp"

namespace anywarp::sm90 {

inline constexpr int warpgroup_threads = 128;

/// compute-sanitizer's racecheck takes an arrival to order only the thread that makes it, so its build has every lane
/// arrive.
#ifdef ANYWARP_RACECHECK
inline constexpr int warp_arrivals = 32;
#else
inline constexpr int warp_arrivals = 1;
#endif

/// By a whole warp. It counts as `warp_arrivals`.
AW_DEVICE void arrive_as_warp(Barrier barrier) {
  __syncwarp();
  if (warp_arrivals > 1 || simt::thread_index() % 32 == 0) barrier.arrive();
}

/// A position in a ring of stages that one producer fills and several consumer warps drain. Each side steps its own.
/// With no `fixed_stages`, it is told their number.
template <int fixed_stages>
class Ring {
 public:
  static constexpr int shared_bytes = 16 * fixed_stages;

  AW_DEVICE explicit Ring(int shared_base, int stages = fixed_stages)
      : base_(ptx::shared_address(shared_base)), stages_(stages) {}

  /// By one thread, before a block barrier.
  AW_DEVICE void init(int consumer_warps, int producer_arrivals = 1) const {
    for (int stage = 0; stage < stages(); ++stage) init_stage(stage, consumer_warps, producer_arrivals);
    publish_barriers();
  }
  AW_DEVICE void init_stage(int stage, int consumer_warps, int producer_arrivals) const {
    full(stage).init(producer_arrivals);
    empty(stage).init(consumer_warps * warp_arrivals);
  }

  AW_DEVICE int stage() const { return stage_; }
  AW_DEVICE u32 parity() const { return parity_; }
  AW_DEVICE int next_stage() const { return stage_ + 1 == stages() ? 0 : stage_ + 1; }
  /// Tells the compiler what the caller has checked.
  AW_DEVICE void assume_first_stage() { stage_ = 0; }
  AW_DEVICE void advance() {
    stage_ = next_stage();
    parity_ ^= stage_ == 0 ? 1U : 0U;
  }

  AW_DEVICE void advance(int steps) {
    parity_ ^= (stage_ + steps) / stages() & 1;
    stage_ = (stage_ + steps) % stages();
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

  /// By a whole producer warp, where a stage is one record: stores it at `place`, and goes on to the next stage.
  template <class Record>
  AW_DEVICE void send(int place, const Record& record) {
    if (simt::thread_index() % 32 == 0) {
      const Barrier filled = wait_free();
      simt::store_shared(place, record);
      filled.arrive();
    }
    __syncwarp();
    advance();
  }

  /// By a whole producer warp, so that the compiler keeps the loop in uniform registers: fills a stage with `bytes` for
  /// each step, through two functions of (step, stage, barrier) that one lane calls. Only the weights of the first
  /// `lead` stages go before the wait for the earlier kernels.
  template <class Tokens, class Weights>
  AW_DEVICE void fill(int first, int end, int lead, int bytes, Tokens tokens, Weights weights) {
    const auto issue = [](auto copies) {
      if (elect_one()) copies();
      __syncwarp();
    };
    const int led = lesser(first + lead, end);
    Ring ahead = *this;
    AW_ROLLED
    for (int step = first; step < led; ++step, ahead.advance())
      issue([&] { weights(step, ahead.stage(), ahead.acquire(bytes)); });
    wait_for_earlier_kernels();
    int step = first;
    AW_ROLLED
    for (; step < led; ++step, advance()) issue([&] { tokens(step, stage_, full(stage_)); });
    AW_ROLLED
    for (; step < end; ++step, advance()) {
      const Barrier filled = wait_free();
      issue([&] {
        filled.arrive_expecting(bytes);
        weights(step, stage_, filled);
        tokens(step, stage_, filled);
      });
    }
  }

  AW_DEVICE Barrier full(int stage) const { return {base_ + 16 * stage}; }
  AW_DEVICE bool is_filled() const { return full(stage_).is_done(parity_); }
  AW_DEVICE void wait_filled() const { full(stage_).wait(parity_); }
  /// By every consumer warp, whole, once it has read the stage.
  AW_DEVICE void release(int stage) const { arrive_as_warp(empty(stage)); }
  /// By a consumer warp that has no use for the stage.
  AW_DEVICE void pass() {
    wait_filled();
    release(stage_);
    advance();
  }
  /// What `release` arrives at.
  AW_DEVICE Barrier drained() const { return empty(stage_); }
  /// `release` for a stage that both blocks of a pair fill.
  AW_DEVICE void release_to_pair(int stage) const {
    __syncwarp();
    if constexpr (warp_arrivals > 1) {
      for (int rank = 0; rank < 2; ++rank) empty(stage).arrive_in_block(rank);
    } else if (simt::thread_index() % 32 < 2) {
      empty(stage).arrive_in_block(simt::thread_index() % 32);
    }
  }

 private:
  AW_DEVICE int stages() const { return fixed_stages > 0 ? fixed_stages : stages_; }
  AW_DEVICE Barrier empty(int stage) const { return {base_ + 16 * stage + 8}; }

  u32 base_;
  int stages_;
  int stage_ = 0;
  u32 parity_ = 0;
};

using SizedRing = Ring<0>;

/// A block of `consumers` warpgroups and a producer after them. Where an even share of the registers is too small,
/// the producer is a whole warpgroup that hands its own over; otherwise it is only the warps that it needs.
template <int consumers, bool hands_over, int producer_warps = 1, int producer_registers = consumers == 2 ? 56 : 32>
struct Roles {
  static_assert(!hands_over || consumers >= 2);
  static constexpr int threads = consumers * warpgroup_threads + (hands_over ? warpgroup_threads : 32 * producer_warps);
  static AW_SHARED_CODE constexpr int threads_with(int fewer) {
    return threads - (consumers - fewer) * warpgroup_threads;
  }

  // What a thread of each warpgroup has between them at launch. Asking for more would wait for ever.
  static constexpr int pool = 65536 / threads / 8 * 8 * (consumers + 1);

  // Each side calls its own, whole.
  static AW_DEVICE void become_producer() {
    if constexpr (hands_over) give_up_registers<producer_registers>();
  }
  static AW_DEVICE void become_consumer() {
    if constexpr (hands_over) take_registers<(pool - producer_registers) / consumers / 8 * 8>();
  }
};

}  // namespace anywarp::sm90
