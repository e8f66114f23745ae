#pragma once

// Tiles that each have rows of one matrix alone, as a warp finds them from the indices. Each function calls
// `function(segment)` if the tile has any rows.

#include "backends/tile/global.hpp"
#include "backends/tile/warp.hpp"
#include "kernels/gemm/problem.hpp"

namespace anywarp::gemm::tiled {

/// The sum over the lower lanes. `value` becomes that over all of them.
AW_DEVICE int scan_warp(int& value) {
  int before = 0;
  AW_UNROLL
  for (int bit = 1; bit < tile::lanes; bit *= 2) {
    const auto other = static_cast<int>(simt::shuffle_xor(static_cast<u32>(value), bit));
    before += (tile::lane_index() & bit) != 0 ? other : 0;
    value += other;
  }
  return before;
}

struct RowSpan {
  int first, end;
};

/// Tiles are numbered matrix by matrix. `span_of(matrix)` gives its rows, and none past the last.
template <int bm, class SpanOf, class Function>
AW_DEVICE void with_numbered_tile(int matrices, int number, SpanOf span_of, Function function) {
  // A lane takes this many matrices in a round, whose loads are all in flight together.
  constexpr int share = 256 / tile::lanes;
  int left = number, matrix = -1, row = 0, end = 0;
  AW_ROLLED
  for (int first = tile::lane_index() * share; left >= 0; first += share * tile::lanes) {
    if (first - tile::lane_index() * share >= matrices) return;
    RowSpan spans[share];
    int tiles = 0;
    AW_UNROLL
    for (int i = 0; i < share; ++i) spans[i] = span_of(first + i);
    AW_UNROLL
    for (const RowSpan& span : spans) tiles += ceil_div(span.end - span.first, bm);
    int own = left - scan_warp(tiles);
    left -= tiles;
    AW_UNROLL
    for (int i = 0; i < share; ++i) {
      if (own >= 0 && spans[i].first + own * bm < spans[i].end) {  // In one lane.
        matrix = first + i;
        row = spans[i].first + own * bm;
        end = lesser(row + bm, spans[i].end);
      }
      own -= ceil_div(spans[i].end - spans[i].first, bm);
    }
  }
  function(Segment{0, tile::reduce_warp(matrix, tile::Max{}), tile::Warp::total(row), tile::Warp::total(end)});
}

/// Each matrix that has any rows may end in a partial tile.
inline i64 most_ragged_tiles(const Operands& op, int bm) {
  const i64 partial = lesser(op.m(), op.matrices());
  return partial + (op.m() - partial) / bm;
}

template <int bm, class Function>
AW_DEVICE void with_ragged_tile(const Scheduler& rows, int number, Function function) {
  const auto offset = [&](int matrix) {
    return simt::load_global<int>(static_cast<const int*>(rows.indices.data) + lesser(matrix, rows.matrices));
  };
  const auto span_of = [&](int matrix) { return RowSpan{offset(matrix), offset(matrix + 1)}; };
  with_numbered_tile<bm>(rows.matrices, number, span_of, function);
}

template <int bm, class Function>
AW_DEVICE void with_masked_tile(const Scheduler& rows, int number, Function function) {
  // An i64 is read as two words, so that no load is in a branch.
  const auto span_of = [&](int batch) {
    const int last = rows.indices.wide ? 1 : 0;
    const int* words = static_cast<const int*>(rows.indices.data) + (i64{lesser(batch, rows.batches - 1)} << last);
    const int count = simt::load_global<int>(words), upper = simt::load_global<int>(words + last) * last;
    return RowSpan{0, batch < rows.batches && upper == 0 && !rows.is_bad_count(count) ? count : 0};
  };
  with_numbered_tile<bm>(rows.batches, number, span_of, [&](const Segment& own) {
    function(Segment{own.matrix, own.matrix, own.first, own.end});
  });
}

/// Of contiguous rows, the tile that starts at `row`. A run's tiles start where it does, and afresh at each multiple of
/// a warp's lanes, so that one load shows them all.
template <int bm, class Function>
AW_DEVICE void with_contiguous_tile(const Scheduler& rows, int row, Function function) {
  const int lane = tile::lane_index(), place = row % tile::lanes, base = row - place;
  const int index = lane < rows.m - base ? rows.indices.at<tile::GlobalMemory>(base + lane) : -1;
  const int matrix = tile::Warp::of_lane(index, place);
  const int start = tile::reduce_warp(index != matrix && lane < place ? lane + 1 : 0, tile::Max{});
  if (matrix < 0 || matrix >= rows.matrices || (place - start) % bm != 0) return;
  const int end = tile::Warp::least(index != matrix && lane > place ? lane : +tile::lanes);
  function(Segment{0, matrix, row, base + lesser(end, place + bm)});
}

}  // namespace anywarp::gemm::tiled
