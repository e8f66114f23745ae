#pragma once

// Which rows of the activations are live, and which matrix of weights each meets.

#include "backends/views.hpp"

namespace anywarp::gemm {

/// `contiguous`: an index for each row names its matrix. `masked`: each matrix has a batch of rows, and an index counts
/// the live ones. `ragged`: the indices are each matrix's first row and then the end, as the library itself sorted
/// them. A 0 follows, which a kernel may use as a counter if it leaves it so.
enum class RowMap { dense, contiguous, masked, ragged };

/// Rows [first, end) of a batch, which all use one matrix of weights.
struct Segment {
  int batch;
  int matrix;
  int first;
  int end;
};

struct Scheduler {
  IndexVector indices;
  RowMap row_map;
  int batches, matrices, m;

  AW_SHARED_CODE int index_count() const {
    return row_map == RowMap::contiguous ? +m : row_map == RowMap::masked ? +batches : 0;
  }
  AW_SHARED_CODE bool is_bad_count(int rows) const { return rows < 0 || rows > m; }

  /// None for a bad count.
  template <class Memory>
  AW_SHARED_CODE int live_rows(int batch) const {
    if (row_map != RowMap::masked) return m;
    const int rows = indices.at<Memory>(batch);
    return is_bad_count(rows) ? 0 : rows;
  }

  /// Calls `function(batch, row)` for the rows that depend on a bad index, among every `step`th index from `first` on.
  /// No segment holds those rows.
  template <class Memory, class Function>
  AW_SHARED_CODE void for_each_bad_row(i64 first, i64 step, Function function) const {
    AW_ROLLED
    for (i64 entry = first; entry < index_count(); entry += step) {
      const int index = indices.at<Memory>(entry);
      const auto own = static_cast<int>(entry);
      const bool masked = row_map == RowMap::masked;
      const int bad_rows = masked ? (is_bad_count(index) ? +m : 0) : (index >= matrices ? 1 : 0);
      AW_ROLLED
      for (int row = 0; row < bad_rows; ++row) function(masked ? own : 0, masked ? row : own);
    }
  }

  /// The first segment within rows [first, end) of a batch's live ones; empty if there is none. Runs are found from
  /// the indices alone, so no value of theirs and no broken promise leads outside a tensor. `team.lanes` lanes share
  /// the search, and `team.least` gives all of them the least of their values.
  template <class Memory, class Team>
  AW_SHARED_CODE Segment next_segment(int batch, int first, int end, Team team) const {
    if (row_map != RowMap::contiguous) return {batch, batch, first, end};
    while (first < end) {
      const int matrix = indices.at<Memory>(first);
      int change = end;
      for (int row = first + team.lane(); row < end; row += Team::lanes) {
        if (indices.at<Memory>(row) != matrix) {
          change = lesser(change, row);
          if (Team::lanes == 1) break;  // Many lanes go on, so that their loads overlap.
        }
      }
      change = team.least(change);
      if (matrix >= 0 && matrix < matrices) return {batch, matrix, first, change};
      first = change;
    }
    return {batch, 0, end, end};
  }

  /// The same for ragged rows.
  template <class Memory>
  AW_SHARED_CODE Segment next_ragged(int first, int end) const {
    int low = 0;
    for (int high = matrices + 1; high - low > 1;) {
      const int middle = (low + high) / 2;
      (indices.at<Memory>(middle) <= first ? low : high) = middle;
    }
    return {0, low, first, low < matrices ? lesser(end, indices.at<Memory>(low + 1)) : first};
  }

  /// Calls `function(segment)` for the live rows among `count` from `first`.
  template <class Memory, class Team, class Function>
  AW_SHARED_CODE void for_each_segment(int batch, int first, int count, Team team, Function function) const {
    const int end = first + lesser(count, live_rows<Memory>(batch) - first);
    while (true) {
      const Segment segment = next_segment<Memory>(batch, first, end, team);
      if (segment.first >= segment.end) return;
      function(segment);
      first = segment.end;
    }
  }
};

}  // namespace anywarp::gemm
