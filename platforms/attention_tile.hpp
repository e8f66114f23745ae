#pragma once

#include "platforms/gemm_tile.hpp"

namespace anywarp {

/// How a block shares out attention. A row is one query head of one token.
struct AttentionTile {
  int rows;
  int keys;
  int warps;
  int least_head, most_head;      // The padded head sizes that it is built for, of 64, 128, 256 and 576.
  int blocks_per_multiprocessor;  // Sets the register budget, up to a head size of 128.
  int max_rows;                   // The default up to this many rows a sequence and KV head.
  GemmTile::Grid grid;
  int columns;  // The most of the output that it accumulates at a time, or 0 for 256. Wider values take more passes.
  int query_registers;  // The most in which it holds its queries, or 0 for 32. Larger ones stay in shared memory.
};

}  // namespace anywarp
