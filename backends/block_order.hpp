#pragma once

#include "backends/numeric.hpp"

namespace anywarp {

struct TileIndex {
  int m;
  int n;
};

/// Numbers the output tiles down bands of `band` tiles of M, so that blocks that run at the same time share both
/// operands in the L2.
AW_SHARED_CODE TileIndex banded_tile(int index, int tiles_m, int tiles_n, int band = 8) {
  const int first_m = index / tiles_n / band * band;
  const int height = lesser(band, tiles_m - first_m);
  const int within = index - first_m * tiles_n;
  return {first_m + within % height, within / height};
}

}  // namespace anywarp
