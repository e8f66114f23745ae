#pragma once

// Which problems the skinny GEMM takes, for it and for the kernels that give way to it.

#include "kernels/gemm/tile/direct_loads.hpp"

namespace anywarp::gemm::tiled {

/// Of a warp's tile.
inline constexpr int skinny_tokens = 8, skinny_rows = 32;

/// Null if it takes them.
inline const char* skinny_declines(const Operands& op) {
  if (op.row_map == RowMap::dense) return "it takes grouped rows";
  if (op.n() > 1 << 30 || op.batches() * op.m() > (1 << 30) / ceil_div<i64>(op.n() + 1, skinny_rows))
    return "it counts rows and tiles in 30 bits";
  return direct_loads_decline(op);
}

/// Only the warps of a block split K, so the tiles must fill the card by themselves.
inline bool suits_skinny_fp8(const Operands& op, const DeviceInfo& device) {
  return op.group_rows() <= 6 && op.runs() * op.n() / skinny_rows >= 4 * i64{device.multiprocessors} &&
         skinny_declines(op) == nullptr;
}

/// Only builds on the sm80 primitives have it.
Variant skinny_fp8_variant();

}  // namespace anywarp::gemm::tiled
