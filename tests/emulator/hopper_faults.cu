// The emulator must catch the mistakes that Hopper's asynchronous pipeline invites.

#include <anywarp/buffer.hpp>

#include "backends/cuda/sm90/ring.hpp"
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

}  // namespace

TEST_SUITE("emulator") {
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
