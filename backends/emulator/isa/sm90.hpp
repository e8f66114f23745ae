#pragma once

// Stands in for backends/cuda/isa/sm90.hpp, whose files say what each does. A copy's bytes count as unwritten until
// its barrier has been waited for, and a product or a store takes effect only when it is waited for.

#include <type_traits>

#include "backends/cuda/sm90/boxes.hpp"
#include "backends/emulator/ordered_memory.hpp"
#include "backends/emulator/overlap.hpp"
#include "core/runtime.hpp"
#include "isa/ptx.hpp"

namespace anywarp {

// What Hopper's kernels use of CUDA's own vocabulary.
// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
struct alignas(8) float2 {
  float x, y;
};
struct alignas(16) float4 {
  float x, y, z, w;
};
inline void __syncwarp() { simt::shuffle(0, 0); }
inline int __popc(u32 bits) { return __builtin_popcount(bits); }
inline int __clz(u32 bits) { return bits == 0 ? 32 : __builtin_clz(bits); }
inline int __shfl_up_sync(u32 /*mask*/, int value, int step) {
  const int lane = simt::thread_index() % 32;
  return static_cast<int>(simt::shuffle(value, lane >= step ? lane - step : lane));
}
inline u32 __ballot_sync(u32 /*mask*/, bool vote) {
  u32 votes = vote ? 1U << simt::thread_index() % 32 : 0;
  for (int mask = 1; mask < 32; mask *= 2) votes |= simt::shuffle_xor(votes, mask);
  return votes;
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

namespace sm90 {

inline void pause(u32 /*nanoseconds*/) {}
inline void let_next_kernel_start() {}
inline void wait_for_earlier_kernels() { emulator::overlap::learn(emulator::overlap::Running::none); }
inline void follows_only_the_last_kernel() { emulator::overlap::learn(emulator::overlap::Running::the_last); }

template <class Kernel, class Arguments>
void launch(const Stream& stream, int blocks, const Arguments& arguments, int cluster = 1,
            int threads = Kernel::threads) {
  emulator::enqueue(stream.native(), [blocks, arguments, cluster, threads] {
    emulator::run_grid({typeid(Kernel).name(), blocks, threads, Kernel::shared_bytes, cluster, /*starts_early=*/true},
                       [&] { Kernel::run(arguments); });
  });
}

inline int resident_clusters(Device device, int blocks) {
  return greater(usable_device(device).multiprocessors * 5 / 6 / blocks, 1);
}

inline bool elect_one() { return simt::thread_index() % 32 == 0; }
using ptx::lane_here;
template <class T>
T load_at(u32 address) {
  return simt::load_shared<T>(static_cast<int>(address));
}
inline int total_of_warp(int value) {
  for (int mask = 1; mask < 32; mask *= 2) value += static_cast<int>(simt::shuffle_xor(static_cast<u32>(value), mask));
  return value;
}
inline u32 greatest_of_warp(u32 value) {
  for (int mask = 1; mask < 32; mask *= 2) value = greater(value, simt::shuffle_xor(value, mask));
  return value;
}
inline float greater_or_nan(float a, float b) { return a >= b || __builtin_isnan(a) ? a : b; }
inline u32 least_of_pairs(u32 a, u32 b) { return lesser(a & 0xffffU, b & 0xffffU) | lesser(a >> 16, b >> 16) << 16; }
inline u32 greatest_of_pairs(u32 a, u32 b) { return a ^ b ^ least_of_pairs(a, b); }
inline int rank_in_cluster() { return emulator::block_rank(); }
inline u32 address_in_block(u32 address, int rank) { return emulator::ordered_memory::in_block(address, rank); }
inline void cluster_barrier() { emulator::barrier(); }
inline void arrive_at_cluster() { cluster_barrier(); }
inline void wait_for_cluster() {}
inline void publish_barriers() {}
inline void publish_shared_writes() {}
template <int registers>
void give_up_registers() {}
template <int registers>
void take_registers() {}

struct Barrier {
  u32 address;

  void init(int arrivals) const;
  void arrive() const { arrive_expecting(0); }
  void arrive_expecting(int bytes) const;
  void arrive_after_copies() const;
  void arrive_in_block(int rank) const { Barrier{address_in_block(address, rank)}.arrive(); }
  bool is_done(u32 parity) const;
  void wait(u32 parity) const;

  /// For the emulated copies: writes bytes that this barrier counts.
  void deliver(u32 to, const void* from, int bytes) const;
};

void wait_at(int barrier, int threads);
void arrive_at(int barrier, int threads);
void copy_word(int offset, const void* address);
void copy_chunk(int offset, const void* address, bool live = true);
void wait_for_copies();
void commit_copies();
void finish_copies(int pending);
template <int pending>
void wait_for_copies_but() {
  finish_copies(pending);
}
inline void send_floats(u32 address, const float* values, u32 barrier) {
  Barrier{barrier}.deliver(address, values, 16);
}

// No other lane runs between a load and a store.
inline std::uint64_t exchange_if(void* word, std::uint64_t expected, std::uint64_t desired) {
  const auto found = simt::load_global<std::uint64_t>(word);
  if (found == expected) simt::store_global(word, desired);
  return found;
}
inline std::uint64_t count_up(void* word, std::uint64_t amount) {
  const auto before = simt::load_global<std::uint64_t>(word);
  simt::store_global(word, before + amount);
  return before;
}
inline int take_ticket(void* word, int count) {
  const int before = simt::load_global<int>(word);
  simt::store_global(word, (before + 1) % count);
  return before;
}

struct CachePolicy {
  static CachePolicy of(Eviction /*eviction*/) { return {}; }
  static CachePolicy of(bool /*used_once*/) { return {}; }
};

inline void store_word(void* address, u32 word, CachePolicy /*policy*/) { simt::store_global(address, word); }
inline void store_words(void* address, std::uint64_t words, CachePolicy /*policy*/) {
  simt::store_global(address, words);
}
inline void store_chunk(void* address, const Chunk& chunk, CachePolicy /*policy*/) {
  simt::store_global(address, chunk);
}
inline void prefetch_map(const TensorMap& /*map*/) {}
void load_box(int offset, const Box& box, Barrier filled, CachePolicy policy);
void load_box(int offset, const Box& box, int stack, Barrier filled, CachePolicy policy);
void load_box_for_pair(int offset, const Box& box, Barrier filled, CachePolicy policy);
void load_bytes(int offset, const void* address, int bytes, Barrier filled, CachePolicy policy);
inline void prefetch_box(const Box& /*box*/, CachePolicy /*policy*/) {}
inline void prefetch_box(const Box& /*box*/, int /*stack*/) {}
/// Its address is checked, though not its time.
inline int peek(const void* address) {
  const emulator::overlap::Unchecked early;
  return simt::load_global<int>(address);
}
inline void prefetch_line(const void* /*address*/) {}
void store_box(const Box& box, int offset);
void commit_stores();
void finish_stores(int pending);
template <int pending>
void wait_stores() {
  finish_stores(pending);
}

struct Product {
  float* sums;
  int width;
  DType type;
  bool accumulates;
  bool transposed;
  const u32* registers;  // A's, unless it is `a`.
  SharedOperand a, b;
};

void start_product(const Product& product);
void commit_products();
void finish_products(int pending);
void store_matrices(int offset, const Chunk& pairs, bool transposed);
template <bool transposed = false>
void store_matrices(int offset, const Chunk& pairs) {
  store_matrices(offset, pairs, transposed);
}

inline void begin_products() {}
template <int pending>
void wait_products() {
  finish_products(pending);
}
template <class T, int count>
void pin(T (&/*registers*/)[count]) {}

template <class T>
inline constexpr DType half_type = std::is_same_v<T, F16> ? DType::f16 : DType::bf16;

template <class T, int count>
void multiply(float (&sums)[count], const u32 (&a)[4], SharedOperand b, bool accumulate = true) {
  start_product({sums, 2 * count, half_type<T>, accumulate, false, a, {}, b});
}
template <class T, int count>
void multiply_transposed(float (&sums)[count], const u32 (&a)[4], SharedOperand b) {
  start_product({sums, 2 * count, half_type<T>, true, true, a, {}, b});
}
template <class T, int count>
void multiply(float (&sums)[count], SharedOperand a, SharedOperand b, bool accumulate) {
  start_product({sums, 2 * count, half_type<T>, accumulate, false, nullptr, a, b});
}
template <int count>
void multiply_fp8(float (&sums)[count], SharedOperand a, SharedOperand b, bool accumulate) {
  start_product({sums, 2 * count, DType::fp8, accumulate, false, nullptr, a, b});
}
template <int count>
void multiply_fp8(float (&sums)[count], const u32 (&a)[4], SharedOperand b, bool accumulate) {
  start_product({sums, 2 * count, DType::fp8, accumulate, false, a, {}, b});
}

}  // namespace sm90
}  // namespace anywarp
