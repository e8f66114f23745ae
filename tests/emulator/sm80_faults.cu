// A warp's own barrier must order its lanes, and no others.

#include "tests/gpu/harness.hpp"
#include "tests/unit/errors.hpp"

namespace anywarp::testing {
namespace {

/// Each thread reads what two others wrote, twice.
template <int partner, bool syncs_writes, bool syncs_reads>
struct WarpExchange : Block<2, 1024> {
  static void run(const Memory& memory) {
    const int thread = simt::thread_index();
    for (int round = 0; round < 2; ++round) {
      simt::store_shared(4 * thread, 1.0F);
      if (syncs_writes) ptx::sync_warp();
      memory.store(thread,
                   simt::load_shared<float>(4 * (thread ^ 2)) + simt::load_shared<float>(4 * (thread ^ partner)));
      if (syncs_reads) ptx::sync_warp();
    }
  }
};

template <int partner, bool syncs_writes, bool syncs_reads>
float exchanged() {
  return run_block<WarpExchange<partner, syncs_writes, syncs_reads>, float>(std::vector<float>(1), 64).back();
}

}  // namespace

TEST_SUITE("emulator") {
  TEST_CASE("a warp's barrier orders only that warp") {
    CHECK(exchanged<1, true, true>() == 2);
    CHECK_THROWS_AS((exchanged<1, false, true>()), Error);
    CHECK_REFUSED((exchanged<1, true, false>()), "missing barrier");
    CHECK_THROWS_AS((exchanged<32, true, true>()), Error);
  }
}

}  // namespace anywarp::testing
