#pragma once

#include "platforms/gemm_tile.hpp"

namespace anywarp {

/// How a persistent block of Hopper's native GEMMs shares out a tile.
struct WarpgroupTile {
  GemmTile::Extents block;
  int consumers;  // Warpgroups that multiply. One more loads.
  int stages;
  int max_m;
  GemmTile::Grid grid;
};

}  // namespace anywarp
