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

/// The same for 4-bit weights.
struct Int4Tile {
  static constexpr int depth = 128, most_splits = 5;

  int tokens;
  int rows;  // 64 for each consumer.
  int stages;
  int step_ns;  // For one stage, fitted to timings on an H200. Presets and splits of K are chosen by it.
};

/// The same for block-scaled fp8, whose K tile is always one block of scales.
struct ScaledTile {
  /// What the blocks of a cluster share: one tile's weights, through multicast, or its K.
  enum class Sharing { nothing, weights, k };

  int rows;   // 64 for each consumer.
  int width;  // Of one product.
  int parts;  // Products side by side, which take turns in one set of registers.
  int stages;
  Sharing sharing;
  int cluster;
  int step_ns;  // For one block of K, fitted to timings on an H100. Presets are chosen by it.
};

/// The same for halves, whose K tile is always 64.
struct HalfTile {
  int rows;  // 64 for each consumer.
  int width;
  int stages;
  int cluster;  // Two blocks share their weights, through multicast.
};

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

  int warps;   // Each has a ring of its own.
  int stages;  // Of 16 keys.
  int blocks_per_multiprocessor;
};

namespace presets {

inline constexpr auto alone = ScaledTile::Sharing::nothing;
inline constexpr auto pair = ScaledTile::Sharing::weights;
inline constexpr auto split_k = ScaledTile::Sharing::k;

}  // namespace presets
}  // namespace anywarp
