#pragma once

// Asynchronous copies of rows that lie anywhere, as a paged cache's do.

#include "backends/tile/warp.hpp"

namespace anywarp::sm80 {

template <class Pointer>
AW_DEVICE Pointer pointer_of_lane(Pointer own, int lane) {
  const auto bits = reinterpret_cast<std::uint64_t>(own);
  const std::uint64_t high = simt::shuffle(static_cast<u32>(bits >> 32), lane);
  // NOLINTNEXTLINE(performance-no-int-to-ptr): lanes exchange only words.
  return reinterpret_cast<Pointer>(high << 32 | simt::shuffle(static_cast<u32>(bits), lane));
}

AW_DEVICE const char* byte_of_lane(const char* row, int lane, int byte) { return pointer_of_lane(row, lane) + byte; }

/// A row that lies `steps` of `unit` bytes from a `base` that all lanes share. It takes half the instructions to hand
/// on.
struct SteppedRow {
  const char* base;
  int unit, steps;
};

AW_DEVICE const char* byte_of_lane(const SteppedRow& row, int lane, int byte) {
  return simt::pinned(row.base + byte) + i64{row.unit} * static_cast<int>(simt::shuffle(row.steps, lane));
}

/// Of a row or a chunk: the warp's first, which is a constant, and this lane's from there.
struct Index {
  int first, own;

  AW_DEVICE int total() const { return first + own; }
};

/// By a whole warp, of which lane r has the address of row r, for up to 32 `rows`. `row_lanes` lanes take a *run* of
/// neighbouring chunks of a row. Calls `copy(row, chunk, source)` for each of this lane's, where `source` is its chunk
/// of the row's first run.
template <int chunks, int row_lanes, class Row, class Copy>
AW_DEVICE void for_each_gathered(int rows, Row own, Copy copy) {
  const int lane = ptx::lane_here() & 31;
  const int own_chunk = lane % row_lanes;
  constexpr int pass_rows = 32 / row_lanes;
  // All addresses first: a shuffle between two copies stalls the second.
  const char* sources[row_lanes] = {};
  AW_UNROLL
  for (int pass = 0; pass < row_lanes; ++pass) {
    if (pass * pass_rows < rows) sources[pass] = byte_of_lane(own, pass * pass_rows + lane / row_lanes, 16 * own_chunk);
  }
  AW_UNROLL
  for (int pass = 0; pass < row_lanes; ++pass) {
    AW_UNROLL
    for (int chunk = 0; chunk < chunks; chunk += row_lanes) {
      if (pass * pass_rows < rows)
        copy(Index{pass * pass_rows, lane / row_lanes}, Index{chunk, own_chunk}, sources[pass]);
    }
  }
}

/// The same for contiguous rows. `offset_of(row, chunk)` says where each chunk goes.
template <int chunks, int row_lanes, class Row, class OffsetOf>
AW_DEVICE void gather_rows(int rows, Row own, OffsetOf offset_of) {
  for_each_gathered<chunks, row_lanes>(rows, own, [&](Index row, Index chunk, const char* source) {
    ptx::cp_async(offset_of(row.total(), chunk.total()), source + 16 * chunk.first, true);
  });
}

}  // namespace anywarp::sm80
