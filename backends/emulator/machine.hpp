#pragma once

// What the emulated instructions in isa/ are built on. All but the first two functions are called from a lane.

#include <cstdint>
#include <functional>
#include <mutex>
#include <string>

namespace anywarp::emulator {

struct Grid {
  const char* kernel;
  std::int64_t blocks;
  int threads;
  int shared_bytes;
  /// Above 0: the kernel orders its shared memory through Hopper's barriers, and this many blocks run together.
  int cluster = 0;
  /// Whether its threads must wait for the earlier kernels themselves.
  bool starts_early = false;
};

/// Runs `lane` once for each thread of each block. Throws an Error that names the first fault.
void run_grid(const Grid& grid, const std::function<void()>& lane);

/// Held through a launch, and by whatever changes the allocations.
std::recursive_mutex& machine_mutex();

/// Abandons the launch.
[[noreturn]] void fault(std::string&& what);

int lanes();
int thread_index();
int block_index();
/// Within the cluster, whose threads are numbered through.
int block_rank();
int cluster_thread();
/// Of the whole cluster.
void barrier();

/// Lets other warps run until `ready`. If none can either, the launch faults, and says that this waits for `what`.
void wait_until(const std::function<bool()>& ready, const char* what);

/// Waits for the whole warp, whose last lane calls `instruction` with every lane's `operands`.
using Instruction = void (*)(void* const* operands);
void collective(Instruction instruction, void* operands);

void load_shared(int offset, void* value, int bytes);
void store_shared(int offset, const void* value, int bytes);
void load_global(const void* address, void* value, int bytes);
void store_global(void* address, const void* value, int bytes);

/// By one lane, while the others wait. It orders a warp's accesses to shared memory.
void pass_warp_barrier();

/// A copy of 16 bytes (of zeros, from null) lands only when its thread waits for its group.
void start_async_copy(int offset, const void* address);
void commit_async_copies();
void wait_async_copies(int pending_groups);

void count_matrix_instruction(int flops);

}  // namespace anywarp::emulator
