#include "backends/emulator/ordered_memory.hpp"

#include <algorithm>
#include <cstring>
#include <vector>

#include "core/fail.hpp"

namespace anywarp::emulator::ordered_memory {
namespace {

// Writes are recorded for each word. Reads need a record for each warp, so a chunk's words share one until a read
// takes less than all of them.
constexpr int word_bytes = 4, chunk_bytes = 16, chunk_words = chunk_bytes / word_bytes;
constexpr Tick never{0, 0};

struct Memory {
  std::vector<unsigned char> bytes;
  std::vector<Tick> written;
  std::vector<std::uint32_t> read;  // Records of each warp's last read: the chunks', and then those of words.
  std::vector<int> word_records;    // For each chunk, the first of its words' own, or 0.
  std::array<Clock, max_warps> clocks;
  int block_bytes = 0, block_pitch = 0, blocks = 0, block_warps = 0, warps = 0, agents = 0;
  std::uint64_t generation = 0;
} memory;

int own_warp() { return cluster_thread() / 32; }
Tick own_tick() { return {own_warp(), memory.clocks[own_warp()].ticks[own_warp()]}; }

int place_of(std::uint32_t address, int bytes) {
  const int rank = static_cast<int>(resolved(address) >> 24) - 1;
  const auto offset = static_cast<int>(address & 0xffffffU);
  if (rank >= memory.blocks || offset + bytes > memory.block_bytes) {
    fault(fmt::format("shared bytes {} to {} of rank {} are outside the cluster's", offset, offset + bytes - 1, rank));
  }
  if (offset % std::min(bytes, chunk_bytes) != 0)
    fault(fmt::format("misaligned {}-byte access to shared byte {}", bytes, offset));
  return rank * memory.block_pitch + offset;
}

void require_writes_known(const char* access, int place, int bytes) {
  const Clock& own = memory.clocks[own_warp()];
  for (int word = place / word_bytes; word * word_bytes < place + bytes; ++word) {
    const Tick write = memory.written[word];
    if (own.ticks[write.agent] >= write.count) continue;
    const bool by_copy = write.agent >= memory.warps || write.count == in_flight.count;
    fault(fmt::format("missing barrier: {} of shared byte {}, which {}", access, word * word_bytes % memory.block_pitch,
                      by_copy ? "a copy may still be writing" : fmt::format("warp {} wrote", write.agent)));
  }
}

std::uint32_t* record(int index) { return &memory.read[static_cast<std::size_t>(index) * memory.block_warps]; }

void split_record(int chunk) {
  if (memory.word_records[chunk] > 0) return;
  const auto first = static_cast<int>(memory.read.size() / memory.block_warps);
  memory.read.resize(static_cast<std::size_t>(first + chunk_words) * memory.block_warps);
  for (int word = 0; word < chunk_words; ++word) std::copy_n(record(chunk), memory.block_warps, record(first + word));
  memory.word_records[chunk] = first;
}

/// Calls `function(record, its first byte)` for the records of reads that cover these bytes.
template <class Function>
void for_each_record(int place, int bytes, Function function) {
  for (int byte = place / word_bytes * word_bytes; byte < place + bytes;) {
    const int words = memory.word_records[byte / chunk_bytes];
    function(record(words > 0 ? words + byte % chunk_bytes / word_bytes : byte / chunk_bytes), byte);
    byte += words > 0 ? word_bytes : chunk_bytes - byte % chunk_bytes;
  }
}

}  // namespace

int new_agent() {
  if (memory.agents == max_agents) fault(fmt::format("a cluster may have {} warps and barriers at most", max_agents));
  return memory.agents++;
}

void Clock::join(const Clock& other) {
  for (int agent = 0; agent < memory.agents; ++agent) ticks[agent] = std::max(ticks[agent], other.ticks[agent]);
}

std::uint32_t resolved(std::uint32_t address) { return address >> 24 == 0 ? in_block(address, block_rank()) : address; }

void begin_cluster(const Grid& grid) {
  memory.block_bytes = grid.shared_bytes;
  memory.block_pitch = (grid.shared_bytes + 1023) / 1024 * 1024;
  memory.blocks = grid.cluster;
  memory.block_warps = grid.threads / 32;
  memory.warps = grid.cluster * memory.block_warps;
  const int bytes = memory.blocks * memory.block_pitch;
  memory.bytes.assign(bytes, 0xff);
  memory.written.assign(bytes / word_bytes, never);
  memory.read.assign(static_cast<std::size_t>(bytes / chunk_bytes) * memory.block_warps, 0);
  memory.word_records.assign(bytes / chunk_bytes, 0);
  memory.agents = memory.warps;
  std::fill_n(memory.clocks.begin(), memory.warps, Clock{});
  for (int warp = 0; warp < memory.warps; ++warp) memory.clocks[warp].ticks[warp] = 1;
  ++memory.generation;
}

void pass_barrier() {
  Clock all;
  for (int warp = 0; warp < memory.warps; ++warp) all.join(memory.clocks[warp]);
  for (int warp = 0; warp < memory.warps; ++warp) {
    memory.clocks[warp] = all;
    ++memory.clocks[warp].ticks[warp];
  }
}

std::uint64_t generation() { return memory.generation; }

void release(Clock& to) {
  to.join(memory.clocks[own_warp()]);
  ++memory.clocks[own_warp()].ticks[own_warp()];
}

void acquire(const Clock& from) { memory.clocks[own_warp()].join(from); }

const unsigned char* read(std::uint32_t address, int bytes) {
  const int place = place_of(address, bytes);
  require_writes_known("read", place, bytes);
  const Tick now = own_tick();
  if (bytes < chunk_bytes) split_record(place / chunk_bytes);
  const int warp = now.agent % memory.block_warps;
  for_each_record(place, bytes, [&](std::uint32_t* reads, int /*byte*/) { reads[warp] = now.count; });
  return &memory.bytes[place];
}

unsigned char* write(std::uint32_t address, int bytes, Tick done) {
  const int place = place_of(address, bytes);
  require_writes_known("write", place, bytes);
  // A block's memory is read by its own warps alone.
  const std::uint32_t* known = &memory.clocks[own_warp()].ticks[place / memory.block_pitch * memory.block_warps];
  for_each_record(place, bytes, [&](const std::uint32_t* reads, int byte) {
    for (int warp = 0; warp < memory.block_warps; ++warp) {
      if (reads[warp] <= known[warp]) continue;
      fault(
          fmt::format("missing barrier: write of shared byte {}, which warp {} read", byte % memory.block_pitch, warp));
    }
  });
  std::fill_n(&memory.written[place / word_bytes], (bytes + word_bytes - 1) / word_bytes, done);
  return &memory.bytes[place];
}

void land(std::uint32_t address, int bytes) {
  std::fill_n(&memory.written[place_of(address, bytes) / word_bytes], bytes / word_bytes, own_tick());
}

void load(std::uint32_t address, void* value, int bytes) { std::memcpy(value, read(address, bytes), bytes); }
void store(std::uint32_t address, const void* value, int bytes) {
  std::memcpy(write(address, bytes, own_tick()), value, bytes);
}

}  // namespace anywarp::emulator::ordered_memory
