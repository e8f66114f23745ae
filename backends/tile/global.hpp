#pragma once

// Matrices in global memory.

#include <type_traits>

#include "isa/simt.hpp"

namespace anywarp::tile {

/// The rows of a matrix from some row on. Only the first `live` may be read.
struct GlobalRows {
  const char* data;
  i64 pitch;  // Bytes.
  int live;

  AW_DEVICE const char* row(int index) const { return data + index * pitch; }
  AW_DEVICE GlobalRows from(int first) const { return {row(first), pitch, live - first}; }
};

inline GlobalRows global_rows(const Tensor& matrix) {
  return {static_cast<const char*>(matrix.data()), matrix.stride(0) * size_of(matrix.dtype()),
          static_cast<int>(matrix.shape(0))};
}

/// The chunk at `row + byte`, at any alignment to its elements, with zeros from `row_bytes` on.
template <int element_bytes>
AW_DEVICE Chunk load_ragged(const char* row, i64 byte, i64 row_bytes) {
  using Element = std::conditional_t<element_bytes == 1, u8, std::conditional_t<element_bytes == 2, u16, u32>>;
  Chunk chunk{};
  if (byte >= row_bytes) return chunk;
  const char* address = row + byte;
  const int live = static_cast<int>(lesser<i64>(row_bytes - byte, 16));
  if (live == 16 && reinterpret_cast<std::uintptr_t>(address) % 16 == 0) return simt::load_global<Chunk>(address);
  AW_UNROLL
  for (int at = 0; at < 16; at += element_bytes) {
    // Dead elements load the last live one again, so that the loads need no branch and overlap.
    const u32 value = simt::load_global<Element>(address + lesser(at, live - element_bytes));
    chunk.word[at / 4] |= (at < live ? value : 0U) << (at % 4 * 8);
  }
  return chunk;
}

}  // namespace anywarp::tile
