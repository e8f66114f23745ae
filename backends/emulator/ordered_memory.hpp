#pragma once

// Shared memory for kernels whose warps run freely and meet at Hopper's barriers. Each warp keeps a vector clock, and
// an access is a fault unless every access that it conflicts with is known to have come first. A warp's own lanes are
// taken to be in order.

#include <array>
#include <cstdint>

#include "backends/emulator/machine.hpp"

namespace anywarp::emulator::ordered_memory {

/// An *agent* is a warp, or a barrier on behalf of the copies that signal it.
inline constexpr int max_warps = 160, max_agents = 640;
int new_agent();

/// The latest tick of each agent that is known to have happened.
struct Clock {
  std::array<std::uint32_t, max_agents> ticks{};

  void join(const Clock& other);
};

struct Tick {
  int agent;
  std::uint32_t count;
};

/// An address holds a block's rank, plus one, above its offset. Without a rank it is the running block's.
constexpr std::uint32_t in_block(std::uint32_t address, int rank) { return (address & 0xffffffU) | (rank + 1U) << 24; }
std::uint32_t resolved(std::uint32_t address);

void begin_cluster(const Grid& grid);
void pass_barrier();
/// Changes with every cluster, so that the instructions' own state can tell when it is stale.
std::uint64_t generation();

/// The running warp hands on what it knows, and learns what others have handed on.
void release(Clock& to);
void acquire(const Clock& from);

void load(std::uint32_t address, void* value, int bytes);
void store(std::uint32_t address, const void* value, int bytes);

/// As a matrix unit or the copy engine reads: what was never written is poison, and not a fault.
const unsigned char* read(std::uint32_t address, int bytes);
/// A write that the running warp starts now, and that others may read once they know of `done`.
unsigned char* write(std::uint32_t address, int bytes, Tick done);
/// For a write whose end nothing signals yet, and then for when something does.
inline constexpr Tick in_flight{0, ~0U};
void land(std::uint32_t address, int bytes);

}  // namespace anywarp::emulator::ordered_memory
