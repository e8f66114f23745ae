#include "backends/emulator/overlap.hpp"

#include <algorithm>
#include <utility>
#include <vector>

#include "core/fail.hpp"

namespace anywarp::emulator::overlap {
namespace {

std::int64_t launches = 0;
Running at_start = Running::none;
bool has_waited = false;
std::vector<Running> threads;

}  // namespace

void begin_launch(const Grid& grid) {
  ++launches;
  at_start = grid.starts_early ? Running::any : Running::none;
  has_waited = !grid.starts_early;
  threads.resize(static_cast<std::size_t>(grid.threads) * std::max(grid.cluster, 1));
}

void begin_block() { std::fill(threads.begin(), threads.end(), at_start); }

void end_launch() {
  if (!has_waited) fail("emulator: no thread of this launch waited for the earlier kernels");
}

std::int64_t launch_number() { return launches; }

Running running() { return threads[cluster_thread()]; }

void learn(Running now) {
  threads[cluster_thread()] = std::max(running(), now);
  has_waited = has_waited || now == Running::none;
}

Unchecked::Unchecked() : before_(std::exchange(threads[cluster_thread()], Running::none)) {}
Unchecked::~Unchecked() { threads[cluster_thread()] = before_; }

}  // namespace anywarp::emulator::overlap
