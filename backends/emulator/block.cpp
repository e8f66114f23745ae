// Runs a block: one fibre a lane, and one warp at a time from barrier to barrier.

#include <algorithm>
#include <array>
#include <mutex>
#include <numeric>
#include <random>

#include "backends/emulator/control.hpp"
#include "backends/emulator/counters.hpp"
#include "backends/emulator/fibre.hpp"
#include "backends/emulator/machine.hpp"
#include "backends/emulator/shared_memory.hpp"
#include "core/fail.hpp"
#include "core/platform.hpp"

namespace anywarp::emulator {
namespace {

constexpr int max_threads = 1024, max_lanes = 64;

enum class State { runnable, at_instruction, at_barrier, finished };

class Block {
 public:
  int lanes = build().platform.lanes;
  int index = 0;
  int thread = 0;

  /// Returns the fault, if there was one.
  std::string run(const Grid& grid, int block, const std::function<void()>& lane) {
    index = block;
    lane_ = &lane;
    fault_.clear();
    arrived_ = 0;
    shared_memory::begin_block(grid.threads, grid.shared_bytes);
    for (int t = 0; t < grid.threads; ++t) fibres_[t].restart(run_lane);

    std::vector<int> warps(grid.threads / lanes);
    std::iota(warps.begin(), warps.end(), 0);
    if (settings().order == WarpOrder::descending) std::reverse(warps.begin(), warps.end());
    const auto threads_in = [&](State state) {
      return std::count(states_.begin(), states_.begin() + grid.threads, state);
    };
    do {
      std::fill_n(states_.begin(), grid.threads, State::runnable);
      if (settings().order == WarpOrder::shuffled) std::shuffle(warps.begin(), warps.end(), random_);
      for (const int warp : warps) {
        thread = warp * lanes;
        scheduler_.switch_to(fibres_[thread]);
        if (fault_.empty() && arrived_ > 0) {
          fault_ =
              fmt::format("only {} of the {} lanes of warp {} reached a warp-wide instruction", arrived_, lanes, warp);
        }
        if (!fault_.empty()) return fault_;
        counters::finish_warp();
      }
      shared_memory::pass_barrier();
    } while (threads_in(State::at_barrier) == grid.threads);
    if (threads_in(State::finished) == grid.threads) return {};
    return fmt::format("only {} of {} threads reached a barrier", threads_in(State::at_barrier), grid.threads);
  }

  void collective(Instruction instruction, void* operands) {
    if (arrived_ > 0 && instruction != instruction_)
      abandon("the lanes of a warp are at different warp-wide instructions");
    instruction_ = instruction;
    operands_[thread & (lanes - 1)] = operands;
    if (++arrived_ < lanes) {
      suspend(State::at_instruction);
      return;
    }
    arrived_ = 0;
    instruction(operands_.data());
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
  static void run_lane() {
    (*current().lane_)();
    current().suspend(State::finished);
  }

  Fibre scheduler_;
  std::array<Fibre, max_threads> fibres_;
  std::array<State, max_threads> states_{};
  std::array<void*, max_lanes> operands_{};
  Instruction instruction_ = nullptr;
  int arrived_ = 0;
  const std::function<void()>* lane_ = nullptr;
  std::string fault_;
  std::minstd_rand random_;
};

void check_limits(const Grid& grid) {
  const Platform& platform = build().platform;
  if (grid.threads > max_threads || grid.threads <= 0 || grid.threads % platform.lanes != 0) {
    fail("emulator: a block has {} threads; {} takes whole warps of {}, up to {} threads", grid.threads, platform.name,
         platform.lanes, max_threads);
  }
  if (static_cast<std::size_t>(grid.shared_bytes) > platform.max_shared_bytes) {
    fail("emulator: a block needs {} bytes of shared memory, and {} allows {}", grid.shared_bytes, platform.name,
         platform.max_shared_bytes);
  }
  const std::int64_t max_blocks = platform.lanes == 64 ? UINT32_MAX / grid.threads : INT32_MAX;
  if (grid.blocks <= 0 || grid.blocks > max_blocks) {
    fail("emulator: a launch has {} blocks; {} takes 1 to {}", grid.blocks, platform.name, max_blocks);
  }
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
  const std::int64_t count = counted ? std::min<std::int64_t>(grid.blocks, settings().counted_blocks) : grid.blocks;
  counters::begin_launch(grid, counted ? count : 0);
  for (std::int64_t i = 0; i < count; ++i) {
    // Blocks may run in any order too.
    const std::int64_t place = settings().order == WarpOrder::ascending ? i : count - 1 - i;
    const auto block = static_cast<int>(place * grid.blocks / count);
    const std::string what = Block::current().run(grid, block, lane);
    if (!what.empty()) fail("emulator: block {}: {}", block, what);
  }
}

void fault(std::string&& what) { Block::current().abandon(std::move(what)); }
int lanes() { return Block::current().lanes; }
int thread_index() { return Block::current().thread; }
int block_index() { return Block::current().index; }
void barrier() { Block::current().suspend(State::at_barrier); }
void collective(Instruction instruction, void* operands) { Block::current().collective(instruction, operands); }

}  // namespace anywarp::emulator
