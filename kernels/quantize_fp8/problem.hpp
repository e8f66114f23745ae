#pragma once

// quantize_fp8 in pieces of eight values of a row, which is what a lane handles at a time in every tier.

#include <anywarp/quantize_fp8.hpp>

#include "backends/views.hpp"
#include "core/arguments.hpp"

namespace anywarp::quantize_fp8 {

inline constexpr int block_columns = 128, piece_columns = 8;

template <class T>
struct Piece {
  static constexpr int per_chunk = 16 / sizeof(T), chunks = piece_columns / per_chunk;

  Chunk chunk[chunks];

  AW_SHARED_CODE float operator[](int i) const { return element<T>(chunk[i / per_chunk], i % per_chunk); }

  /// As the bits of a float, which order as the magnitudes do and put NaN above all.
  AW_SHARED_CODE u32 largest_magnitude() const {
    u32 largest = 0;
    AW_UNROLL
    for (int i = 0; i < piece_columns; ++i) largest = greater(largest, bit_cast<u32>((*this)[i]) & 0x7fffffffU);
    return largest;
  }
};

struct __attribute__((aligned(8), may_alias)) EightBytes {
  u32 word[2];
};

template <class T, class Memory>
struct Problem {
  MatrixStack x, q, scale;
  int groups, rows, columns, block_rows;
  bool aligned;  // Whether the rows of x start on 16 bytes, and those of q on 8.

  static Problem of(const QuantizeFp8& op) {
    const Tensor stack = with_groups(op.x);
    return {MatrixStack::of(op.x),
            MatrixStack::of(op.q),
            MatrixStack::of(op.scale),
            static_cast<int>(stack.shape(0)),
            static_cast<int>(stack.shape(1)),
            static_cast<int>(stack.shape(2)),
            op.block_rows,
            rows_aligned(op.x, 16) && rows_aligned(op.q, 8)};
  }

  /// `whole`: the caller knows the piece to be live and aligned. Otherwise what lies past the row is zero.
  template <bool whole>
  AW_SHARED_CODE Piece<T> load(int group, int row, int column) const {
    Piece<T> piece;
    AW_UNROLL
    for (int i = 0; i < piece.chunks; ++i) {
      const i64 byte = column * i64{sizeof(T)} + 16 * i;
      if constexpr (whole) {
        piece.chunk[i] = Memory::template load<Chunk>(x.at(group, row) + byte);
      } else {
        piece.chunk[i] = load_ragged<sizeof(T), Memory>(x.at(group, row), byte, columns * i64{sizeof(T)});
      }
    }
    return piece;
  }

  template <bool whole>
  AW_SHARED_CODE void store(int group, int row, int column, const Piece<T>& piece, u32 largest_of_block) const {
    const float factor = 448 / range(largest_of_block);
    float values[piece_columns];
    AW_UNROLL
    for (int i = 0; i < piece_columns; ++i) values[i] = piece[i] * factor;
    const EightBytes bytes{{narrow_to_fp8_word(values), narrow_to_fp8_word(values + 4)}};
    char* address = q.at(group, row) + column;
    if (whole || (aligned && column + piece_columns <= columns)) {
      Memory::store(address, bytes);
    } else {
      AW_UNROLL
      for (int i = 0; i < piece_columns; ++i) {
        if (column + i < columns) Memory::store(address + i, static_cast<u8>(bytes.word[i / 4] >> (i % 4 * 8)));
      }
    }
  }

  AW_SHARED_CODE void store_scale(int group, int block_row, int block_column, u32 largest_of_block) const {
    Memory::store(scale.at(group, block_row, block_column), range(largest_of_block) / 448);
  }

  /// Keeps a NaN.
  static AW_SHARED_CODE float range(u32 largest) { return greater(bit_cast<float>(largest), 1e-4F); }
};

}  // namespace anywarp::quantize_fp8
