// Runs a block: one fibre a lane, and one warp at a time for as long as it can go on.

#include <algorithm>
#include <array>
#include <mutex>
#include <numeric>
#include <random>

#include "backends/emulator/control.hpp"
#include "backends/emulator/counters.hpp"
#include "backends/emulator/fibre.hpp"
#include "backends/emulator/machine.hpp"
#include "backends/emulator/ordered_memory.hpp"
#include "backends/emulator/overlap.hpp"
#include "backends/emulator/shared_memory.hpp"
#include "core/fail.hpp"
#include "core/platform.hpp"

namespace anywarp::emulator {
namespace {

constexpr int max_block_threads = 1024, max_lanes = 64;
constexpr int max_threads = 32 * ordered_memory::max_warps;  // Of a cluster.

enum class State { runnable, waiting, at_instruction, at_barrier, finished };

/// Or a cluster of blocks, as one.
class Block {
 public:
  int lanes = build().platform.lanes;
  int first_index = 0;
  int block_threads = 0;
  int thread = 0;

  /// Returns the fault, if there was one.
  std::string run(const Grid& grid, int block, const std::function<void()>& lane) {
    first_index = block;
    block_threads = grid.threads;
    lane_ = &lane;
    fault_.clear();
    const int threads = grid.threads * std::max(grid.cluster, 1);
    shared_memory::begin_block(grid);
    overlap::begin_block();
    for (int t = 0; t < threads; ++t) fibres_[t].restart(run_lane);
    std::vector<int> warps(threads / lanes);
    std::iota(warps.begin(), warps.end(), 0);
    for (const int warp : warps) gatherings_[warp].arrived = 0;
    if (settings().order == WarpOrder::descending) std::reverse(warps.begin(), warps.end());

    const auto threads_in = [&](State state) { return std::count(states_.begin(), states_.begin() + threads, state); };
    std::fill_n(states_.begin(), threads, State::runnable);
    for (int idle_rounds = 0; idle_rounds < 2; idle_rounds = progressed_ ? 0 : idle_rounds + 1) {
      progressed_ = false;
      if (settings().order == WarpOrder::shuffled) std::shuffle(warps.begin(), warps.end(), random_);
      for (const int warp : warps) {
        run_warp(warp);
        if (!fault_.empty()) return fault_;
      }
      if (threads_in(State::finished) == threads) return {};
      if (threads_in(State::waiting) > 0) continue;
      if (threads_in(State::at_barrier) < threads) {
        return fmt::format("only {} of {} threads reached a barrier", threads_in(State::at_barrier), threads);
      }
      shared_memory::pass_barrier();
      std::fill_n(states_.begin(), threads, State::runnable);
      progressed_ = true;
    }
    const auto stuck = std::find(states_.begin(), states_.end(), State::waiting) - states_.begin();
    return fmt::format("deadlock: {} threads are waiting, and thread {} for {}", threads_in(State::waiting), stuck,
                       awaited_[stuck]);
  }

  void wait_until(const std::function<bool()>& ready, const char* what) {
    awaited_[thread] = what;
    while (!ready()) suspend(State::waiting);
    progressed_ = true;
  }

  void collective(Instruction instruction, void* operands) {
    Gathering& warp = gatherings_[thread >> __builtin_ctz(lanes)];
    if (warp.arrived > 0 && instruction != warp.instruction) {
      abandon("the lanes of a warp are at different warp-wide instructions");
    }
    warp.instruction = instruction;
    warp.operands[thread & (lanes - 1)] = operands;
    if (++warp.arrived < lanes) {
      suspend(State::at_instruction);
      return;
    }
    warp.arrived = 0;
    instruction(warp.operands.data());
    std::fill_n(states_.begin() + (thread & -lanes), lanes, State::runnable);
  }

  /// Goes on with another lane of this warp, or with the scheduler when none can.
  void suspend(State state) {
    const int self = thread;
    states_[self] = state;
    for (int step = 1; step < lanes; ++step) {
      thread = (self & -lanes) + ((self + step) & (lanes - 1));
      if (states_[thread] == State::runnable) {
        fibres_[self].switch_to(fibres_[thread]);
        return;
      }
    }
    fibres_[self].switch_to(scheduler_);
  }

  // Frees the message itself, since the lane's frames are never unwound.
  [[noreturn]] void abandon(std::string&& what) {
    fault_ = fmt::format("thread {}: {}", thread, what);
    std::string().swap(what);
    fibres_[thread].switch_to(scheduler_);
    __builtin_unreachable();
  }

  static Block& current() {
    static Block block;
    return block;
  }

 private:
  /// A warp's lanes on their way into one instruction.
  struct Gathering {
    std::array<void*, max_lanes> operands{};
    Instruction instruction = nullptr;
    int arrived = 0;
  };

  /// Until none of its lanes can go on.
  void run_warp(int warp) {
    State* const first = &states_[warp * lanes];
    std::replace(first, first + lanes, State::waiting, State::runnable);
    const auto lane = static_cast<int>(std::find(first, first + lanes, State::runnable) - first);
    if (lane == lanes) return;
    thread = warp * lanes + lane;
    scheduler_.switch_to(fibres_[thread]);
    const int arrived = gatherings_[warp].arrived;
    if (fault_.empty() && arrived > 0 && std::count(first, first + lanes, State::waiting) == 0) {
      fault_ = fmt::format("only {} of the {} lanes of warp {} reached a warp-wide instruction", arrived, lanes, warp);
    }
    if (fault_.empty()) counters::finish_warp();
  }

  static void run_lane() {
    (*current().lane_)();
    current().suspend(State::finished);
  }

  Fibre scheduler_;
  std::array<Fibre, max_threads> fibres_;
  std::array<State, max_threads> states_{};
  std::array<const char*, max_threads> awaited_{};
  std::array<Gathering, max_threads / 32> gatherings_;
  bool progressed_ = false;
  const std::function<void()>* lane_ = nullptr;
  std::string fault_;
  std::minstd_rand random_;
};

void check_limits(const Grid& grid) {
  const Platform& platform = build().platform;
  if (grid.threads > max_block_threads || grid.threads <= 0 || grid.threads % platform.lanes != 0) {
    fail("emulator: a block has {} threads; {} takes whole warps of {}, up to {} threads", grid.threads, platform.name,
         platform.lanes, max_block_threads);
  }
  if (grid.threads * grid.cluster > max_threads)
    fail("emulator: a cluster has {} threads; it runs up to {}", grid.threads * grid.cluster, max_threads);
  if (static_cast<std::size_t>(grid.shared_bytes) > platform.max_shared_bytes) {
    fail("emulator: a block needs {} bytes of shared memory, and {} allows {}", grid.shared_bytes, platform.name,
         platform.max_shared_bytes);
  }
  const std::int64_t max_blocks = ANYWARP_GRID_COUNTS_THREADS ? UINT32_MAX / grid.threads : INT32_MAX;
  if (grid.blocks <= 0 || grid.blocks > max_blocks) {
    fail("emulator: a launch has {} blocks; {} takes 1 to {}", grid.blocks, platform.name, max_blocks);
  }
}

void run_cluster(const Grid& grid, std::int64_t cluster, const std::function<void()>& lane) {
  const auto block = static_cast<int>(cluster * std::max(grid.cluster, 1));
  const std::string what = Block::current().run(grid, block, lane);
  if (!what.empty()) fail("emulator: block {}: {}", block, what);
}

/// A grid that is sized without the lengths ends in clusters that store nothing. No sample stands for those.
std::int64_t busy_clusters(const Grid& grid, std::int64_t clusters, const std::function<void()>& lane) {
  counters::begin_launch(grid, 0);
  std::int64_t busy = 1;
  for (std::int64_t tried = clusters; busy < clusters; tried = (busy + clusters + 1) / 2) {
    const std::int64_t before = counters::global_stores();
    run_cluster(grid, tried - 1, lane);
    counters::global_stores() > before ? busy = tried : clusters = tried - 1;
  }
  return busy;
}

}  // namespace

Settings& settings() {
  static Settings current;
  return current;
}

std::recursive_mutex& machine_mutex() {
  static std::recursive_mutex mutex;
  return mutex;
}

void run_grid(const Grid& grid, const std::function<void()>& lane) {
  check_limits(grid);
  const std::lock_guard lock(machine_mutex());
  const bool counted = settings().counted_blocks > 0;
  const int together = std::max(grid.cluster, 1);
  overlap::begin_launch(grid);
  Grid busy = grid;
  if (counted) busy.blocks = together * busy_clusters(grid, grid.blocks / together, lane);
  const std::int64_t clusters = busy.blocks / together;
  const std::int64_t count = counted ? std::min<std::int64_t>(clusters, settings().counted_blocks) : clusters;
  counters::begin_launch(busy, counted ? count : 0);
  for (std::int64_t i = 0; i < count; ++i) {
    // Blocks may run in any order too.
    const std::int64_t place = settings().order == WarpOrder::ascending ? i : count - 1 - i;
    run_cluster(grid, (2 * place + 1) * clusters / (2 * count), lane);
  }
  overlap::end_launch();
}

void fault(std::string&& what) { Block::current().abandon(std::move(what)); }
int lanes() { return Block::current().lanes; }
int cluster_thread() { return Block::current().thread; }
int block_rank() {
  return cluster_thread() < Block::current().block_threads ? 0 : cluster_thread() / Block::current().block_threads;
}
int thread_index() { return cluster_thread() - block_rank() * Block::current().block_threads; }
int block_index() { return Block::current().first_index + block_rank(); }
void wait_until(const std::function<bool()>& ready, const char* what) { Block::current().wait_until(ready, what); }
void barrier() { Block::current().suspend(State::at_barrier); }
void collective(Instruction instruction, void* operands) { Block::current().collective(instruction, operands); }

}  // namespace anywarp::emulator
