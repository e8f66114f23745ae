#pragma once

// A chunk's Gram matrix, of its keys and queries with each other. Warp MMAs would need no warpgroup of their own for
// it, but they and the scan's wgmmas hold each other up.

#include "kernels/gated_delta/hopper_stage.hpp"

namespace anywarp::gated_delta {

/// Its lower blocks of 8 by 8 wait where the stage's records will be, with a pair for each lane as an MMA deals them.
class Gram : Stage {
  static constexpr int eights = chunk_tokens / 8, triangle = eights * (eights + 1) / 2, block_bytes = 256;
  static_assert(records_at + 2 * triangle * block_bytes <= bytes);

 public:
  /// The diagonal is elsewhere: the sums of the squares of each token's key and query.
  static constexpr int diagonal_bytes = 8 * chunk_tokens;

  /// This lane's products with the keys. `rows` is 0 for those of keys, and 1 for those of queries.
  static AW_DEVICE int pair_at(int base, int rows, int down, int across) {
    return base + records_at + (rows * triangle + down * (down + 1) / 2 + across) * block_bytes +
           8 * tile::lane_index();
  }

  /// By a whole warpgroup, of which this is `warp`.
  static AW_DEVICE void multiply(int base, int diagonal, int warp) {
    float products[2 * eights * 4];
    const auto first = sm90::SharedOperand::at(base);
    sm90::begin_products();
    AW_UNROLL
    for (int step = 0; step < depth / 16; ++step) {
      const auto vectors = first.advanced(step / 4 * half_bytes + step % 4 * 32);
      sm90::multiply<BF16>(products, vectors, vectors, step > 0);
    }
    sm90::commit_products();
    sm90::wait_products<0>();
    sm90::pin(products);

    const int row = tile::lane_index() / 4;
    AW_UNROLL
    for (int half = 0; half < 2; ++half) {
      const int down = warp % 2 * 2 + half;
      float squares = 0;
      AW_UNROLL
      for (int across = 0; across < 2 * eights; ++across) {
        const FloatPair own{products[4 * across + 2 * half], products[4 * across + 2 * half + 1]};
        if (across < eights && across <= down) simt::store_shared(pair_at(base, warp / 2, down, across), own);
        if (across % 2 == half && across / 2 == warp) squares = row % 2 == 0 ? +own.first : +own.second;
      }
      if (row / 2 == tile::lane_index() % 4)
        simt::store_shared(diagonal + 8 * (8 * down + row) + warp / 2 * 4, squares);
    }
  }
};

}  // namespace anywarp::gated_delta
