#include "tests/conformance/parallel.hpp"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <future>
#include <vector>

namespace anywarp::conformance {
namespace {

// A container may be allowed far fewer cores than the machine has.
int usable_cores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? std::min(CPU_COUNT(&cores), 32) : 1;
}

}  // namespace

void on_threads(int threads, const std::function<void(int)>& work) {
  std::vector<std::future<void>> others;
  for (int index = 1; index < threads; ++index) others.push_back(std::async(std::launch::async, work, index));
  work(0);
  for (auto& other : others) other.get();
}

void parallel_ranges(i64 count, i64 grain, const std::function<void(i64, i64)>& work) {
  std::atomic<i64> next{0};
  on_threads(static_cast<int>(std::min<i64>(usable_cores(), (count + grain - 1) / grain)), [&](int /*index*/) {
    for (i64 begin = next.fetch_add(grain); begin < count; begin = next.fetch_add(grain)) {
      work(begin, std::min(begin + grain, count));
    }
  });
}

}  // namespace anywarp::conformance
