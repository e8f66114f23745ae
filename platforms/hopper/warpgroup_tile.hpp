#pragma once

#include "platforms/gemm_tile.hpp"

namespace anywarp {

/// A block of the native encoder attention.
struct EncoderTile {
  static constexpr int head_size = 64, box_rows = 64;

  int rows;  // 64 for each consumer.
  int stages;
  int blocks_per_multiprocessor;
  GemmTile::Grid grid;
};

/// A block of the native decoding attention.
struct DecodeTile {
  static constexpr int rows = 16, most_parts = 8;
  static constexpr int clustered_blocks = 2;  // On an SM, in the form that has clusters.

  int head;
  bool fp8;
  int warps;   // Each has a ring of its own.
  int stages;  // Of 16 keys.
  int blocks_per_multiprocessor;
};

}  // namespace anywarp
