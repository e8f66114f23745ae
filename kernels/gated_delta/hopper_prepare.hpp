#pragma once

// One warp turns a chunk's Gram matrix into its records, in place, so those never leave the SM.

#include "kernels/gated_delta/factors.hpp"
#include "kernels/gated_delta/hopper_gram.hpp"

namespace anywarp::gated_delta {

class WarpPreparer : Stage {
  // The warp's room has A's rows, padded against bank conflicts, and then four floats for each token.
  static constexpr int row_pitch = 4 * chunk_tokens + 32, tokens_at = chunk_tokens * row_pitch;
  struct alignas(16) Token {
    float log_decay, key_inverse;
    float query_inverse, strength;
  };

  static constexpr int eights = chunk_tokens / 8;
  using Products = FloatPair[2][eights][eights];

 public:
  static constexpr int room_bytes = tokens_at + chunk_tokens * sizeof(Token);

  static AW_DEVICE void run(const Problem& p, const Gates& gates, int base, int diagonal, int room) {
    Products products;
    AW_UNROLL
    for (int i = 0; i < 2 * eights * eights; ++i) {
      const int rows = i % 2, down = i / 2 / eights, across = i / 2 % eights;
      if (across <= down)
        products[rows][down][across] = simt::load_shared<FloatPair>(Gram::pair_at(base, rows, down, across));
    }
    const auto squares = simt::load_shared<FloatPair>(diagonal + 8 * position());
    __syncwarp();
    write_factors(p, gates, squares, base, room);
    write_matrices(products, base, room);
    invert(base, room);
    sm90::publish_shared_writes();
  }

 private:
  static AW_DEVICE int record(int base, int piece, int token) {
    return base + records_at + piece * piece_bytes + 16 * token;
  }
  static AW_DEVICE int token_at(int room, int token) { return room + tokens_at + token * int{sizeof(Token)}; }

  static AW_DEVICE void write_factors(const Problem& p, const Gates& gates, FloatPair squares, int base, int room) {
    const float key = inverse_length(squares.first), query = inverse_length(squares.second);
    const TokenFactors own = TokenFactors::of(p, gates, squares.first);
    simt::store_shared(token_at(room, position()), bit_cast<Chunk>(Token{own.log_decay, key, query, own.strength}));
    simt::store_shared(record(base, matrix_pieces, position()), own.column(p, key, query, squares.second));
    simt::store_shared(record(base, matrix_pieces + 1, position()), own.update(key, /*step_slot=*/-1));
    __syncwarp();
  }

  /// A to the room, and P to the records, eight rows and columns at a time.
  static AW_DEVICE void write_matrices(const Products& products, int base, int room) {
    const int row = tile::lane_index() / 4, column = tile::lane_index() % 4 * 2;
    FloatPair earlier[eights][2];  // The start of each column's Token.
    AW_UNROLL
    for (int down = 0; down < eights; ++down) {
      const auto own = bit_cast<Token>(simt::load_shared<Chunk>(token_at(room, 8 * down + row)));
      AW_UNROLL
      for (int i = 0; i < 2; ++i)
        earlier[down][i] = simt::load_shared<FloatPair>(token_at(room, 8 * down + column + i));
      AW_UNROLL
      for (int across = 0; across < eights; ++across) {
        const int place = record(base, matrix_pieces / 2 + across, 8 * down + row) + 2 * column;
        if (across > down) {
          simt::store_shared(place, 0U);
          continue;
        }
        float a[2], attention[2];
        AW_UNROLL
        for (int i = 0; i < 2; ++i) {
          const auto product = [&](int rows) {
            const FloatPair pair = products[rows][down][across];
            return (i == 0 ? pair.first : pair.second) * earlier[across][i].second;
          };
          const float between =
              across < down || column + i <= row ? power_of_two(own.log_decay - earlier[across][i].first) : 0;
          a[i] = product(0) * own.key_inverse * (own.strength * between);
          attention[i] = product(1) * own.query_inverse * between;
        }
        simt::store_shared(room + (8 * down + row) * row_pitch + 4 * (8 * across + column), FloatPair{a[0], a[1]});
        simt::store_shared(place, narrow_pair<F16>(attention[0], attention[1]));
      }
    }
    __syncwarp();
  }

  /// Up to 16 columns of a row of A's strictly lower part, from the last back. Rows past 16 have two.
  struct Batch {
    static constexpr int count = 46;
    int row, first;

    static AW_DEVICE constexpr Batch at(int index) {
      return index < 30 ? Batch{31 - index / 2, index % 2 == 0 ? 16 : 0} : Batch{count - index, 0};
    }
  };

  /// A lane finds its token's row of A⁻¹ by substitution, in f32, which is stable whatever the keys.
  static AW_DEVICE void invert(int base, int room) {
    float entries[chunk_tokens];
    AW_UNROLL
    for (int j = 0; j < chunk_tokens; ++j) entries[j] = j == position() ? 1 : 0;
    // A comes in batches, each loaded while the one before is used. Left to itself, ptxas waits for every load.
    const u32 rows = simt::pinned(ptx::shared_address(room) + sm90::lane_here() / 32);  // Or it is made for each.
    Chunk loaded[2][4];
    AW_UNROLL
    for (int batch = -1; batch < Batch::count; ++batch) {
      const Batch own = Batch::at(batch), next = Batch::at(batch + 1);
      AW_UNROLL
      for (int i = 0; i < 4; ++i) {
        if (next.first + 4 * i < next.row)
          loaded[(batch + 1) % 2][i] = sm90::load_at<Chunk>(rows + next.row * row_pitch + 4 * next.first + 16 * i);
      }
      __syncwarp();
      AW_UNROLL
      for (int i = 15; i >= 0; --i) {
        if (batch >= 0 && own.first + i < own.row)
          entries[own.first + i] -= entries[own.row] * element<float>(loaded[batch % 2][i / 4], i % 4);
      }
    }
    AW_UNROLL
    for (int piece = 0; piece < matrix_pieces / 2; ++piece) {
      const auto pair = [&](int w) {
        return narrow_pair<F16>(entries[8 * piece + 2 * w], entries[8 * piece + 2 * w + 1]);
      };
      simt::store_shared(record(base, piece, position()), Chunk{{pair(0), pair(1), pair(2), pair(3)}});
    }
  }
};

}  // namespace anywarp::gated_delta
