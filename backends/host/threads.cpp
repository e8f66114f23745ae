#include "backends/host/threads.hpp"

#include <pthread.h>

#include <algorithm>
#include <exception>
#include <fstream>
#include <memory>
#include <mutex>
#include <sstream>

#if defined(_OPENMP)
#include <omp.h>
#endif

namespace anywarp::host {
namespace {

/// The library may be loaded after the fork, so it asks Linux for the process's flag PF_FORKNOEXEC.
bool was_forked() noexcept {
  std::string stat;
  std::getline(std::ifstream("/proc/self/stat"), stat, '\0');
  std::istringstream fields(stat.substr(stat.rfind(')') + 1));
  std::string skipped;
  unsigned flags = 0;
  fields >> skipped >> skipped >> skipped >> skipped >> skipped >> skipped >> flags;
  return (flags & 0x40U) != 0;
}

bool is_forked = was_forked();
[[maybe_unused]] const int registered = pthread_atfork(nullptr, nullptr, [] { is_forked = true; });

/// What waking the pool costs, and what starting a thread does.
constexpr double waking_ns = 1.5e3, starting_ns = 3e4;
/// Short enough for the threads to end together.
constexpr double range_ns = 5e4;

}  // namespace

int threads() {
#if defined(_OPENMP)
  return omp_get_max_threads();
#else
  return 1;
#endif
}

void for_each_range(std::int64_t count, double item_ns, RangeFunction function, const void* context) {
  if (count == 0) return;
  // All threads or one: libgomp ends those that a smaller team leaves out.
  const int team = threads();
  const double total_ns = static_cast<double>(count) * item_ns;
  if (team == 1 || count == 1 || total_ns < 2 * (is_forked ? starting_ns * team : waking_ns))
    return function(context, 0, count);

  const std::int64_t length =
      std::clamp<std::int64_t>(static_cast<std::int64_t>(range_ns / item_ns), 1, (count + team - 1) / team);
  std::exception_ptr thrown;
  std::once_flag first_throw;
  const auto share = [&] {
#pragma omp parallel for schedule(dynamic) num_threads(team)
    for (std::int64_t begin = 0; begin < count; begin += length) {
      try {
        function(context, begin, std::min(begin + length, count));
      } catch (...) {
        std::call_once(first_throw, [&] { thrown = std::current_exception(); });
      }
    }
  };
  if (is_forked) {
    // libgomp would wait for ever for the parent's pool, which a fork does not copy. A nested team has new threads.
#pragma omp parallel num_threads(1)
    share();
  } else {
    share();
  }
  if (thrown) std::rethrow_exception(thrown);
}

void* scratch_memory() {
  struct alignas(64) Memory {
    char bytes[scratch_bytes];
  };
  // NOLINTNEXTLINE(modernize-make-unique): that would zero it, and most calls touch few of its pages.
  thread_local const std::unique_ptr<Memory> memory(new Memory);
  return memory.get();
}

}  // namespace anywarp::host
