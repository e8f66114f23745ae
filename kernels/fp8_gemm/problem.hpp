#pragma once

// The three forms as one problem, which the kernels of every tier take.

#include "backends/views.hpp"
#include "core/arguments.hpp"

namespace anywarp::fp8_gemm {

inline constexpr int scale_block = 128;

enum class Form { dense, contiguous, masked };

/// Every matrix as a stack. A batch is a matrix of a and out, of which only the masked form has several.
struct Operands {
  Form form;
  Tensor a, a_scale, b, b_scale, out;
  Tensor indices;
  /// For choosing a kernel: how many rows are expected to share their weights.
  i64 group_rows;
  bool constant_weights = false;

  i64 batches() const { return out.shape(0); }
  i64 m() const { return out.shape(1); }
  i64 n() const { return out.shape(2); }
  i64 k() const { return a.shape(2); }
  /// How many runs of `group_rows` there are.
  i64 runs() const { return form == Form::contiguous ? ceil_div(m(), group_rows) : batches(); }
};

/// Rows [first, end) of a batch, which all use one group's weights.
struct Segment {
  int batch;
  int group;
  int first;
  int end;
};

struct Problem {
  MatrixStack a, a_scale, b, b_scale, out;
  const int* indices;
  Form form;
  int batches, groups, m, n, k;
  DType out_type;
  bool aligned;  // Whether every row of a and b starts on 16 bytes.
  bool a_is_fnuz, b_is_fnuz;

  static Problem of(const Operands& op) {
    const auto size = [](i64 extent) { return static_cast<int>(extent); };
    return {MatrixStack::of(op.a),
            MatrixStack::of(op.a_scale),
            MatrixStack::of(op.b),
            MatrixStack::of(op.b_scale),
            MatrixStack::of(op.out),
            static_cast<const int*>(op.indices.data()),
            op.form,
            size(op.batches()),
            size(op.b.shape(0)),
            size(op.m()),
            size(op.n()),
            size(op.k()),
            op.out.dtype(),
            rows_aligned(op.a, 16) && rows_aligned(op.b, 16),
            op.a.dtype() == DType::fp8_fnuz,
            op.b.dtype() == DType::fp8_fnuz};
  }

  AW_SHARED_CODE int index_count() const { return form == Form::dense ? 0 : form == Form::masked ? +batches : +m; }
  AW_SHARED_CODE bool is_bad_count(int rows) const { return rows < 0 || rows > m; }

  /// None for a bad count.
  template <class Memory>
  AW_SHARED_CODE int live_rows(int batch) const {
    if (form != Form::masked) return m;
    const int rows = Memory::template load<int>(indices + batch);
    return is_bad_count(rows) ? 0 : rows;
  }

  /// Of every `step`th index from `first` on, those out of range get NaN in their rows, which no segment holds.
  template <class Memory>
  AW_SHARED_CODE void mark_bad_indices(i64 first, i64 step) const {
    AW_ROLLED
    for (i64 entry = first; entry < index_count(); entry += step) {
      const int index = Memory::template load<int>(indices + entry);
      const auto own = static_cast<int>(entry);
      const bool masked = form == Form::masked;
      const int bad_rows = masked ? (is_bad_count(index) ? +m : 0) : (index >= groups ? 1 : 0);
      AW_ROLLED
      for (int row = 0; row < bad_rows; ++row)
        fill_with_nan<Memory>(out_type, masked ? out.at(own, row) : out.at(0, own), n);
    }
  }

  /// The first segment within rows [first, end) of a batch's live ones; empty if there is none. Runs are found from
  /// the indices alone, so no value of theirs and no broken promise leads outside a tensor. `team.lanes` lanes share
  /// the search, and `team.least` gives all of them the least of their values.
  template <class Memory, class Team>
  AW_SHARED_CODE Segment next_segment(int batch, int first, int end, Team team) const {
    if (form != Form::contiguous) return {batch, batch, first, end};
    while (first < end) {
      const int group = Memory::template load<int>(indices + first);
      int change = end;
      for (int row = first + team.lane(); row < end; row += Team::lanes) {
        if (Memory::template load<int>(indices + row) != group) {
          change = lesser(change, row);
          if (Team::lanes == 1) break;  // Many lanes go on, so that their loads overlap.
        }
      }
      change = team.least(change);
      if (group >= 0 && group < groups) return {batch, group, first, change};
      first = change;
    }
    return {batch, 0, end, end};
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

}  // namespace anywarp::fp8_gemm
