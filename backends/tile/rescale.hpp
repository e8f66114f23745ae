#pragma once

// bf16 for a unit that takes only f16. Each row of a tile is multiplied by the power of two that brings its largest
// finite value to [2^14, 2^15), and a factor that undoes this is kept for the products.

#include "backends/tile/shared_tile.hpp"

namespace anywarp::tile {

/// By a whole warp, each lane with its chunk of pass `pass`. The factors are floats from `factors` on, one a row.
template <int threads, class Tile>
AW_DEVICE void store_rescaled(const Tile& tile, int factors, int pass, const Chunk& values) {
  using Share = TileShare<Tile, threads>;
  static_assert(Tile::chunks <= lanes, "one warp holds a whole row");
  // Below 15 the factor would not be a normal float, and the row's subnormals already fit.
  u32 exponent = 15;
  AW_UNROLL
  for (int i = 0; i < 8; ++i) {
    const u32 own = values.word[i / 2] >> (7 + 16 * (i % 2)) & 0xffU;
    exponent = greater(exponent, own == 0xffU ? 0U : own);
  }
  exponent = reduce_lanes<Tile::chunks - 1>(exponent, Max{});
  if (!Share::takes_part(pass)) return;
  const auto up = bit_cast<float>((268 - exponent) << 23);
  Chunk scaled;
  AW_UNROLL
  for (int w = 0; w < 4; ++w) {
    scaled.word[w] = narrow_pair<F16>(element<BF16>(values, 2 * w) * up, element<BF16>(values, 2 * w + 1) * up);
  }
  simt::store_shared(tile.offset(Share::row(pass), Share::chunk()), scaled);
  if (Share::chunk() == 0) simt::store_shared(factors + 4 * Share::row(pass), (exponent - 14) << 23);
}

/// By the whole block, between barriers.
template <int threads, class Tile>
AW_DEVICE void rescale_in_place(const Tile& tile, int factors) {
  using Share = TileShare<Tile, threads>;
  AW_ROLLED
  for (int pass = 0; pass < Share::passes; ++pass) {
    store_rescaled<threads>(tile, factors, pass,
                            Share::takes_part(pass) ? tile.load(Share::row(pass), Share::chunk()) : Chunk{});
  }
}

}  // namespace anywarp::tile
