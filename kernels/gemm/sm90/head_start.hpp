#pragma once

// A block takes about a microsecond to its first TMA load, and the memory would idle meanwhile. So its first
// instructions prefetch what the first wave will load first. The L2 is coherent, so that may go ahead of PDL's wait.

#include <anywarp/tensor.hpp>

#include "backends/cuda/sm90/ring.hpp"
#include "backends/divisor.hpp"

namespace anywarp::gemm {

/// The start of each split of K, in the first rows of a matrix. The blocks share those out, whatever their tiles.
struct HeadStart {
  static constexpr int piece_bytes = 64;  // What one prefetch brings.

  const char* data;
  int pitch, last_row, last_byte;
  int unit_bytes;  // Of a row.
  int rows_a_block;
  Divisor row_pieces;

  /// How a launch deals out K: each of the `splits` has as many `blocks`, and starts on a unit. Of each, no more
  /// than `first_k` is wanted.
  struct Split {
    int splits, blocks, unit_k, k, first_k;
  };

  /// Of `most_bytes` at most.
  static HeadStart of(const Tensor& matrix, i64 rows, Split split, i64 most_bytes) {
    const i64 row_bytes = matrix.shape(matrix.rank() - 1) * size_of(matrix.dtype());
    const i64 pitch = matrix.stride(matrix.rank() - 2) * size_of(matrix.dtype());
    if (greater(pitch, row_bytes) > INT32_MAX / 2) return {};
    rows = lesser(rows, matrix.shape(matrix.rank() - 2));
    const i64 pieces =
        lesser(most_bytes / (rows * split.splits * piece_bytes),
               ceil_div<i64>(lesser(row_bytes / split.splits, row_bytes * split.first_k / split.k), piece_bytes));
    const auto size = [](i64 value) { return static_cast<int>(value); };
    return {static_cast<const char*>(matrix.data()),
            size(pitch),
            size(rows - 1),
            size(row_bytes - 1),
            size(row_bytes * split.unit_k / split.k),
            size(ceil_div<i64>(rows, split.blocks)),
            size(pieces)};
  }

  /// By `threads` of each block. `block` counts those of one split.
  AW_DEVICE void prefetch(int block, int first_unit, int thread, int threads) const {
    AW_ROLLED
    for (int piece = thread; piece < rows_a_block * row_pieces; piece += threads) {
      const int row = lesser(block * rows_a_block + piece / row_pieces, last_row);
      sm90::prefetch_line(data + i64{row} * pitch +
                          lesser(first_unit * unit_bytes + piece % row_pieces * piece_bytes, last_byte));
    }
  }
};

}  // namespace anywarp::gemm
