// Shared memory, with a record of who last wrote and read each two bytes. Two threads that touch the same bytes with
// no barrier between them, one of them writing, are a fault whatever order they happened to run in. That holds within
// a warp too, since not every platform keeps a warp's accesses in order, unless NVIDIA's `sync_warp` comes between.

#include "backends/emulator/shared_memory.hpp"

#include <cstring>
#include <vector>

#include "backends/emulator/counters.hpp"
#include "backends/emulator/machine.hpp"
#include "backends/emulator/ordered_memory.hpp"
#include "core/fail.hpp"
#include "isa/sm90.hpp"

namespace anywarp::emulator {
namespace {

/// The count of barriers passed, the warps' own included, from 1, above the thread's index. Past the last thread come
/// several threads of each warp, and then those of several warps.
using Stamp = std::uint32_t;
constexpr int thread_bits = 11, most_threads = 1024, warp_threads = 32;
constexpr Stamp thread_mask = (1U << thread_bits) - 1, several_threads = thread_mask;
constexpr Stamp never = 0, in_flight = ~0U;

struct AsyncCopy {
  int offset;
  int group;
  unsigned char bytes[16];
};

struct AsyncQueue {
  std::vector<AsyncCopy> copies;
  int committed = 0;
};

struct SharedMemory {
  std::vector<unsigned char> bytes;
  std::vector<Stamp> written;
  std::vector<Stamp> read;
  std::vector<AsyncQueue> queues;
  bool ordered = false;  // Whether ordered_memory.cpp stands in for all this.
  // Already shifted: the count now, at the block's last barrier, and at each warp's.
  Stamp now = 0, epoch = 0, warp_epochs[most_threads / warp_threads] = {};
} memory;

Stamp own_stamp() { return memory.now | static_cast<Stamp>(thread_index()); }

Stamp warp_of(Stamp stamp) {
  const Stamp thread = stamp & thread_mask;
  return thread < most_threads ? thread / warp_threads : thread - most_threads;
}

/// Whether another thread left this stamp since the last barrier that both passed. A copy in flight counts as one.
bool clashes(Stamp stamp, Stamp own) {
  if (stamp < memory.epoch || ((stamp ^ own) & thread_mask) == 0) return false;
  return warp_of(stamp) != warp_of(own) || stamp >= memory.warp_epochs[warp_of(own)];
}

Stamp next_epoch() {
  memory.now += 1U << thread_bits;
  if (memory.now == (in_flight & ~thread_mask)) fail("emulator: a block may pass 2^21 barriers at most");
  return memory.now;
}

void check_address(int offset, int bytes) {
  if (offset < 0 || static_cast<std::size_t>(offset) + bytes > memory.bytes.size()) {
    fault(fmt::format("shared bytes {} to {} are outside the block's {}", offset, offset + bytes - 1,
                      memory.bytes.size()));
  }
  if ((offset & (bytes - 1)) != 0) fault(fmt::format("misaligned {}-byte access to shared byte {}", bytes, offset));
}

[[noreturn]] void report(const char* access, int cell, Stamp earlier, const char* earlier_access) {
  if (earlier == never) fault(fmt::format("read of unwritten shared memory at byte {}", 2 * cell));
  if (earlier == in_flight) fault(fmt::format("{} of shared byte {} before its copy was waited for", access, 2 * cell));
  const Stamp thread = earlier & thread_mask;
  fault(fmt::format("missing barrier: {} of shared byte {}, which {} {} since the last one", access, 2 * cell,
                    thread >= most_threads ? "other threads" : "thread " + std::to_string(thread), earlier_access));
}

void claim(int offset, int bytes, Stamp mark) {
  check_address(offset, bytes);
  counters::shared_access(offset, bytes,
                          mark == in_flight ? counters::Kind::async_store : counters::Kind::shared_store);
  const Stamp own = own_stamp();
  for (int cell = offset / 2; cell < (offset + bytes) / 2; ++cell) {
    if (clashes(memory.written[cell], own)) report("write", cell, memory.written[cell], "wrote");
    if (clashes(memory.read[cell], own)) report("write", cell, memory.read[cell], "read");
    memory.written[cell] = mark;
  }
}

}  // namespace

void shared_memory::begin_block(const Grid& grid) {
  memory.ordered = grid.cluster > 0;
  if (memory.ordered) return ordered_memory::begin_cluster(grid);
  const int bytes = grid.shared_bytes;
  memory.bytes.assign(bytes, 0xff);
  memory.written.assign(bytes / 2, never);
  memory.read.assign(bytes / 2, never);
  memory.queues.resize(grid.threads);
  for (AsyncQueue& queue : memory.queues) queue.copies.clear();
  memory.now = memory.epoch = 1U << thread_bits;
  for (Stamp& own : memory.warp_epochs) own = 0;
}

void shared_memory::pass_barrier() {
  if (memory.ordered) return ordered_memory::pass_barrier();
  memory.epoch = next_epoch();
}

void pass_warp_barrier() {
  if (!memory.ordered) memory.warp_epochs[thread_index() / warp_threads] = next_epoch();
}

void load_shared(int offset, void* value, int bytes) {
  if (memory.ordered) return ordered_memory::load(offset, value, bytes);
  check_address(offset, bytes);
  counters::shared_access(offset, bytes, counters::Kind::shared_load);
  const Stamp own = own_stamp();
  for (int cell = offset / 2; cell < (offset + bytes) / 2; ++cell) {
    const Stamp writer = memory.written[cell];
    if (writer == never || clashes(writer, own)) report("read", cell, writer, "wrote");
    const Stamp reader = memory.read[cell];
    const Stamp several = warp_of(reader) == warp_of(own) ? most_threads + warp_of(own) : several_threads;
    memory.read[cell] = clashes(reader, own) ? memory.now | several : own;
  }
  std::memcpy(value, &memory.bytes[offset], bytes);
}

void store_shared(int offset, const void* value, int bytes) {
  if (memory.ordered) return ordered_memory::store(offset, value, bytes);
  claim(offset, bytes, own_stamp());
  std::memcpy(&memory.bytes[offset], value, bytes);
}

void start_async_copy(int offset, const void* address) {
  if (memory.ordered) return sm90::copy_chunk(offset, address, address != nullptr);
  claim(offset, 16, in_flight);
  AsyncQueue& queue = memory.queues[thread_index()];
  AsyncCopy& copy = queue.copies.emplace_back(AsyncCopy{offset, queue.committed, {}});
  if (address != nullptr) load_global(address, copy.bytes, 16);
}

void commit_async_copies() {
  if (memory.ordered) return sm90::commit_copies();
  ++memory.queues[thread_index()].committed;
}

void wait_async_copies(int pending_groups) {
  if (memory.ordered) return sm90::finish_copies(pending_groups);
  AsyncQueue& queue = memory.queues[thread_index()];
  auto copy = queue.copies.begin();
  for (; copy != queue.copies.end() && copy->group < queue.committed - pending_groups; ++copy) {
    std::memcpy(&memory.bytes[copy->offset], copy->bytes, 16);
    std::fill_n(&memory.written[copy->offset / 2], 8, own_stamp());
  }
  queue.copies.erase(queue.copies.begin(), copy);
}

}  // namespace anywarp::emulator
