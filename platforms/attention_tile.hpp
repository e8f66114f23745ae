#pragma once

#include "platforms/gemm_tile.hpp"

namespace anywarp {

/// How a block shares out attention. A row is one query head of one token.
struct AttentionTile {
  int rows;
  int keys;
  int warps;
  int least_head, most_head;      // The padded head sizes that it is built for, of 64, 128 and 256.
  int blocks_per_multiprocessor;  // Sets the register budget, up to a head size of 128.
  int max_rows;                   // The default up to this many rows a sequence and KV head.
  GemmTile::Grid grid;
};

}  // namespace anywarp
