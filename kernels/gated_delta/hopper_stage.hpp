#pragma once

// What the warps of Hopper's chunked kernel agree on: a chunk's stage of shared memory, and the work that they are
// told.

#include "backends/cuda/sm90/ring.hpp"
#include "kernels/gated_delta/chunks.hpp"

namespace anywarp::gated_delta {

/// A box of keys and one of queries for each half of their elements, a box of values for each consumer warpgroup, and
/// the records piece by piece.
struct Stage {
  static constexpr int depth = 128, group_rows = 64, most_groups = 2;
  static constexpr int box_bytes = chunk_tokens * sm90::box_row_bytes, piece_bytes = 16 * chunk_tokens;
  static constexpr int half_bytes = 2 * box_bytes, values_at = 2 * half_bytes;
  static constexpr int records_at = values_at + most_groups * box_bytes;
  static constexpr int factors_at = records_at + matrix_pieces * piece_bytes;
  static constexpr int bytes = records_at + record_pieces * piece_bytes;
  static_assert(bytes % 1024 == 0);

  /// By a whole warpgroup. The tokens after a sequence's last belong to others, and 0 · NaN is NaN.
  static AW_DEVICE void zero_dead_tokens(int base, int live) {
    AW_ROLLED
    for (int at = simt::thread_index() % sm90::warpgroup_threads * 16; at < records_at;
         at += 16 * sm90::warpgroup_threads) {
      if (at / sm90::box_row_bytes % chunk_tokens >= live) simt::store_shared(base + at, Chunk{});
    }
    sm90::publish_shared_writes();
    sm90::wait_at(1, sm90::warpgroup_threads);
  }
};

/// Rows of one head's state, from `row` on, through one sequence. No tokens end the block.
struct alignas(16) Work {
  int first, end;
  int source, target;  // The state's slots, or -1.
  int head, row;

  AW_DEVICE int chunks() const { return ceil_div(end - first, +chunk_tokens); }
  AW_DEVICE int token(int chunk) const { return first + chunk * chunk_tokens; }
  AW_DEVICE int live(int chunk) const { return lesser(end - token(chunk), +chunk_tokens); }
  /// This lane's, or the last that is live.
  AW_DEVICE int own_token(int chunk) const { return token(chunk) + lesser(tile::lane_index(), live(chunk) - 1); }
};

}  // namespace anywarp::gated_delta
