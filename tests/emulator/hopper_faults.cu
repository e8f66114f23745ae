// The emulator must catch the mistakes that Hopper's asynchronous pipeline invites.

#include <anywarp/buffer.hpp>
#include <array>

#include "backends/cuda/sm90/ring.hpp"
#include "backends/emulator/control.hpp"
#include "core/selection.hpp"
#include "kernels/registry.hpp"
#include "tests/conformance/catalogue.hpp"
#include "tests/conformance/instance.hpp"
#include "tests/unit/errors.hpp"

namespace anywarp::testing {
namespace {

enum class Mistake { none, no_wait_for_filling, no_wait_for_room, no_release, no_arrival_after_copy };

/// One warp hands three chunks to another through a ring of one stage.
struct Handover {
  static constexpr int threads = 64, shared_bytes = 32;

  struct Arguments {
    Mistake mistake;
    const void* source;
  };

  static void run(const Arguments& arguments) {
    const auto [mistake, source] = arguments;
    sm90::Ring<1> ring(16);
    if (simt::thread_index() == 0) ring.init(/*consumer_warps=*/1);
    simt::barrier();
    sm90::wait_for_earlier_kernels();
    for (int step = 0; step < 3; ++step, ring.advance()) {
      if (simt::thread_index() == 0) {
        const sm90::Barrier filled = mistake == Mistake::no_wait_for_room ? sm90::Barrier{16} : ring.wait_free();
        sm90::copy_chunk(0, source);
        mistake == Mistake::no_arrival_after_copy ? filled.arrive() : filled.arrive_after_copies();
      } else if (simt::thread_index() >= 32) {
        if (mistake != Mistake::no_wait_for_filling) ring.wait_filled();
        simt::load_shared<Chunk>(0);
        if (mistake != Mistake::no_release) ring.release(0);
      }
    }
  }
};

void hand_over(Mistake mistake) {
  const Buffer source(Device::gpu(), sizeof(Chunk));
  sm90::launch<Handover>(Stream(Device::gpu()), 1, Handover::Arguments{mistake, source.data()});
}

/// With no barrier between them, the first warp reads some bytes and the second writes a word.
struct Neighbours {
  static constexpr int threads = 64, shared_bytes = 16;

  struct Arguments {
    bool reads_all;  // Besides the word at 4.
    int written;
  };

  static void run(const Arguments& arguments) {
    sm90::wait_for_earlier_kernels();
    if (simt::thread_index() == 0) {
      if (arguments.reads_all) simt::load_shared<Chunk>(0);
      simt::load_shared<u32>(4);
    }
    if (simt::thread_index() == 32) simt::store_shared(arguments.written, u32{1});
  }
};

void meet(Neighbours::Arguments arguments) { sm90::launch<Neighbours>(Stream(Device::gpu()), 1, arguments); }

enum class Step { nothing, load, store, wait, follow_the_last };

/// Takes its steps on one word.
struct Follower {
  static constexpr int threads = 32, shared_bytes = 0;

  struct Arguments {
    void* word;
    std::array<Step, 3> steps;
  };

  static void run(const Arguments& arguments) {
    for (const Step step : arguments.steps) {
      if (step == Step::load) simt::load_global<u32>(arguments.word);
      if (step == Step::store) simt::store_global(arguments.word, u32{1});
      if (step == Step::wait) sm90::wait_for_earlier_kernels();
      if (step == Step::follow_the_last) sm90::follows_only_the_last_kernel();
    }
  }
};

void follow(const Buffer& word, std::array<Step, 3> steps) {
  sm90::launch<Follower>(Stream(Device::gpu()), 1, Follower::Arguments{word.data(), steps});
}

/// Runs `variant` on the cases that it takes, with a promise of constant weights that the emulator is not told of.
void break_promise(const Operation& operation, const Variant& variant) {
  for (const conformance::Case& own : conformance::cases_to_check(operation.name, conformance::Suite::quick)) {
    conformance::Problem problem = own.make();
    problem.attributes.emplace_back("constant_weights", "true");
    conformance::Instance instance(operation, problem, Device::gpu());
    if (!obstacle(variant, instance.call().op(), Device::gpu(), {}).empty()) continue;
    const detail::AnyPlan plan = instance.call().plan({variant.name});
    instance.reset(plan, 0);
    instance.enqueue(plan);
  }
}

}  // namespace

TEST_SUITE("emulator") {
  TEST_CASE("an access before the wait for earlier kernels is a fault, unless it loads a constant") {
    const Buffer word(Device::gpu(), sizeof(u32));
    CHECK_NOTHROW(follow(word, {Step::wait, Step::load, Step::store}));
    CHECK_REFUSED(follow(word, {Step::load, Step::wait}), "4-byte load before the earlier kernels have ended");
    CHECK_REFUSED(follow(word, {}), "no thread of this launch waited");
    emulator::declare_constant(word.data(), true);
    CHECK_NOTHROW(follow(word, {Step::load, Step::wait}));
    CHECK_REFUSED(follow(word, {Step::store, Step::wait}), "4-byte store before the earlier kernels have ended");
  }

  TEST_CASE("a kernel that follows only the last one may load early what that did not write") {
    const Buffer word(Device::gpu(), sizeof(u32));
    follow(word, {Step::wait, Step::store});
    CHECK_REFUSED(follow(word, {Step::follow_the_last, Step::load, Step::wait}), "before the earlier kernels");
    follow(word, {Step::wait, Step::load});
    CHECK_NOTHROW(follow(word, {Step::follow_the_last, Step::load, Step::wait}));
  }

  TEST_CASE("every native product loads constant weights before it waits") {
    for (const Operation* operation : operations()) {
      for (const Variant& variant : operation->variants) {
        if (variant.tier() != "native" || !operation->has_attribute("constant_weights")) continue;
        CAPTURE(variant.name);
        CHECK_REFUSED(break_promise(*operation, variant), "load before the earlier kernels have ended");
      }
    }
  }

  TEST_CASE("a write races with a read of its own word, and not with one of the next") {
    CHECK_NOTHROW(meet({/*reads_all=*/false, 8}));
    CHECK_REFUSED(meet({/*reads_all=*/false, 4}), "write of shared byte 4, which warp 0 read");
    CHECK_REFUSED(meet({/*reads_all=*/true, 8}), "write of shared byte 8, which warp 0 read");
  }

  TEST_CASE("a ring's missing wait, release or arrival is a fault") {
    CHECK_NOTHROW(hand_over(Mistake::none));
    CHECK_REFUSED(hand_over(Mistake::no_wait_for_filling),
                  "missing barrier: read of shared byte 0, which warp 0 wrote");
    CHECK_REFUSED(hand_over(Mistake::no_arrival_after_copy), "which a copy may still be writing");
    CHECK_REFUSED(hand_over(Mistake::no_release), "deadlock");
    CHECK_THROWS_AS(hand_over(Mistake::no_wait_for_room), Error);
  }
}

}  // namespace anywarp::testing
