#pragma once

// Tiles in shared memory, as the copy engine writes them and as warpgroup products read them.

#include "backends/cuda/sm90/tensor_map.hpp"
#include "isa/ptx.hpp"

namespace anywarp::sm90 {

/// How soon the L2 may give up what is read or written.
enum class Eviction { first, normal, last };

/// A box, by its first element.
struct Box {
  const TensorMap& map;
  int row;
  int col;
  int group = 0;
};

/// Where chunk `chunk` of row `row` lies within a box.
AW_DEVICE int box_offset(int row, int chunk) { return row * box_row_bytes + 16 * (chunk ^ (row & 7)); }

/// Rows of an operand in a box that the copy engine wrote.
struct SharedOperand {
  std::uint64_t descriptor;

  static AW_DEVICE SharedOperand at(int offset) { return of(offset, /*swizzle=*/1, 8 * box_row_bytes); }
  /// For boxes whose rows are 32 bytes.
  static AW_DEVICE SharedOperand narrow_at(int offset) { return of(offset, /*swizzle=*/3, 8 * 32); }
  /// Each chunk of eight rows is contiguous, and the next chunk follows.
  static AW_DEVICE SharedOperand unswizzled_at(int offset, int eight_rows_apart) {
    return {of(offset, /*swizzle=*/0, eight_rows_apart).descriptor | (128 >> 4) << 16};
  }
  /// For `multiply_transposed`: boxes whose rows run along K, with each 64 columns `box_bytes` after the last.
  static AW_DEVICE SharedOperand transposed_at(int offset, int box_bytes) {
    return {at(offset).descriptor | static_cast<std::uint64_t>(box_bytes >> 4) << 16};
  }
  AW_DEVICE SharedOperand advanced(int bytes) const {
    return {(descriptor & 0xffffffff00000000ULL) | (static_cast<u32>(descriptor) + (bytes >> 4))};
  }
  /// Knowing its bits, nvcc would advance it in 64 of them.
  AW_DEVICE SharedOperand pinned(u32 zero) const {
    return {std::uint64_t{simt::shuffle(zero + static_cast<u32>(descriptor >> 32), 0)} << 32 |
            simt::pinned(static_cast<u32>(descriptor))};
  }

 private:
  static AW_DEVICE SharedOperand of(int offset, std::uint64_t swizzle, std::uint64_t eight_rows_apart) {
    return {swizzle << 62 | eight_rows_apart >> 4 << 32 | (ptx::shared_address(offset) & 0x3ffffU) >> 4};
  }
};

}  // namespace anywarp::sm90
