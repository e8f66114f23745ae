#pragma once

// The producer warpgroup's copies. Pages of 16 tokens would be too small for the copy engine, so each 16 threads take
// 16 keys, which lie in one page, and copy them a chunk at a time into the boxes that warpgroup products read.

#include "backends/cuda/sm90/ring.hpp"
#include "backends/tile/global.hpp"
#include "kernels/attention/schedule.hpp"

namespace anywarp::attention {

template <int head>
class HopperLoads {
 public:
  static constexpr int keys = 128, group_keys = 16, chunks = head / 8;
  /// A box holds 64 elements of each vector; or, for values that run along the tokens, 64 keys of each element.
  static constexpr int vector_box_bytes = keys * sm90::box_row_bytes, element_box_bytes = head * sm90::box_row_bytes;

  /// The page of this thread's keys.
  static AW_DEVICE int page(const Problem& p, const Unit& unit, const KeyBlock& block) {
    return page_of<tile::GlobalMemory>(p, unit, block, block.nearest_live(first_key()));
  }

  AW_DEVICE HopperLoads(const Problem& p, const Unit& unit, const KeyBlock& block, int page)
      : p_(p),
        first_(addresses_of(p, unit, block, block.first + first_key(), page)),
        live_{block.begin - block.first - first_key(), block.end - block.first - first_key()},
        cached_(block.cached) {}

  AW_DEVICE void copy_keys(int tile) const {
    const HeadVectors from = HeadVectors::either(cached_, p_.k_cache, p_.k);
    if (from.format.chunk_pitch == 16) return copy_vectors(tile, first_.key, from.slot_pitch);
    // In the split layout it is one chunk of successive keys that is contiguous.
    const char* source = first_.key + rank() * from.slot_pitch;
    const int own = tile + sm90::box_offset(first_key() + rank(), 0);
    const int bytes = live_.holds(rank()) ? 16 : 0;
    AW_UNROLL
    for (int chunk = 0; chunk < chunks; ++chunk, source += from.format.chunk_pitch) {
      sm90::copy_chunk((own ^ chunk % 8 * 16) + chunk / 8 * vector_box_bytes, source, bytes);
    }
  }

  /// Dead values become zeros: they may hold NaN, and 0 · NaN is NaN.
  AW_DEVICE void copy_values(int tile) const {
    const HeadVectors from = HeadVectors::either(cached_, p_.v_cache, p_.v);
    if (!cached_ || !p_.values_run_along_tokens) return copy_vectors(tile, first_.value, from.slot_pitch);
    // Eight neighbours take every second row, since the next would put their chunks in the same banks.
    const int row = rank() / 2 % 4 * 2 + rank() / 8;
    const int key = 8 * (rank() % 2);
    const char* source = first_.value + row * from.format.element_pitch + 2 * key;
    const int own = tile + first_key() / 64 * element_box_bytes + sm90::box_offset(row, (first_key() + key) % 64 / 8);
    const KeyRange live{live_.begin - key, lesser(live_.end - key, 8)};
    if (live.begin > 0 && live.begin < live.end) return copy_masked(own, source, 8 * from.format.element_pitch, live);
    const int bytes = live.begin < live.end ? 2 * greater(live.end, 0) : 0;
    AW_UNROLL
    for (int step = 0; step < head / 8; ++step, source += 8 * from.format.element_pitch) {
      sm90::copy_chunk(own + step * 8 * sm90::box_row_bytes, source, bytes);
    }
  }

  /// A tile of `rows` queries. Rows without one become zeros.
  template <int rows>
  static AW_DEVICE void copy_queries(const Problem& p, const Unit& unit, int tile) {
    constexpr int own_rows = rows * chunks / sm90::warpgroup_threads;
    const int chunk = thread() % chunks;
    const int first_row = thread() / chunks * own_rows;
    const char* source = unit.query(p, first_row) + 16 * chunk;
    int heads_left = p.group - (unit.first_row + first_row) % p.group;
    const i64 next_token = p.q.slot_pitch - (p.group - 1) * p.q.head_pitch;
    AW_ROLLED
    for (int row = first_row; row < first_row + own_rows; ++row) {
      sm90::copy_chunk(tile + chunk / 8 * rows * sm90::box_row_bytes + sm90::box_offset(row, chunk % 8), source,
                       row < unit.live_rows ? 16 : 0);
      source += heads_left == 1 ? next_token : +p.q.head_pitch;
      heads_left = heads_left == 1 ? +p.group : heads_left - 1;
    }
  }

 private:
  static AW_DEVICE int thread() { return simt::thread_index() & (sm90::warpgroup_threads - 1); }
  static AW_DEVICE int rank() { return thread() % group_keys; }
  static AW_DEVICE int first_key() { return thread() - rank(); }

  AW_DEVICE void copy_vectors(int tile, const char* first, i64 pitch) const {
    constexpr int together = group_keys / chunks;
    const int key = rank() / chunks;
    const int chunk = rank() % chunks;
    const char* source = first + key * pitch + 16 * chunk;
    const int own = tile + chunk / 8 * vector_box_bytes + sm90::box_offset(first_key() + key, chunk % 8);
    const KeyRange live{live_.begin - key, live_.end - key};
    AW_UNROLL
    for (int i = 0; i < group_keys; i += together, source += together * pitch) {
      sm90::copy_chunk((own ^ i % 8 * 16) + i * sm90::box_row_bytes, source, live.holds(i) ? 16 : 0);
    }
  }

  /// For chunks in which a window starts. A copy can zero only the end of one.
  static AW_DEVICE void copy_masked(int offset, const char* source, i64 pitch, KeyRange live) {
    AW_ROLLED
    for (int step = 0; step < head / 8; ++step) {
      simt::store_shared(offset + step * 8 * sm90::box_row_bytes,
                         live.of(simt::load_global<Chunk>(source + step * pitch)));
    }
    sm90::publish_shared_writes();
  }

  const Problem& p_;
  KeyAddresses first_;
  KeyRange live_;  // From this thread's first key.
  bool cached_;
};

}  // namespace anywarp::attention
