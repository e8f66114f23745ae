#pragma once

// How a block's decoding warps merge their partial results, in a fixed order.

#include "kernels/attention/sm80_decode_warp.hpp"

namespace anywarp::attention {

/// Each warp leaves its rows in its own ring, which is `room_bytes` long and now idle. Then one warp totals each row,
/// and a lane has four of each 128 columns.
template <int head, int warps, int room_bytes>
struct DecodeRows {
  /// A row's SoftmaxState, and from 16 bytes on its accumulator. The padding spreads rows over banks.
  static constexpr int partial_bytes = 16 + 4 * head, row_pitch = partial_bytes + 16, chunks = ceil_div(head, 128);
  static_assert(tile::Atom::rows * row_pitch <= room_bytes);
  using Total = Partial<4 * chunks>;

  /// By every warp, before a barrier.
  template <class T, bool fp8, int... more>
  static AW_DEVICE void share(DecodeWarp<T, head, fp8, more...>& own, int warp, int rows) {
    AW_UNROLL
    for (int held = 0; held < 2; ++held) {
      if (own.output.row(held) >= rows) continue;
      const int place = warp * room_bytes + own.output.row(held) * row_pitch;
      if constexpr (fp8) {
        AW_UNROLL
        for (int j = 0; j < head / 8; j += 2) {
          const auto bits = [&](int i) { return bit_cast<u32>(own.output.atom[0][j + i % 2][2 * held + i / 2]); };
          simt::store_shared(place + 16 + 32 * j + tile::lane_index() % 4 * 16,
                             Chunk{{bits(0), bits(1), bits(2), bits(3)}});
        }
      } else {
        AW_UNROLL
        for (int j = 0; j < head / 8; ++j) {
          const float* pair = own.output.atom[0][j] + 2 * held;
          simt::store_shared(place + 16 + 32 * j + tile::lane_index() % 4 * 8, FloatPair{pair[0], pair[1]});
        }
      }
      if (tile::lane_index() % 4 == 0) simt::store_shared(place, own.softmax.seen(held));
    }
  }

  /// Over all the warps, after it.
  static AW_DEVICE Total total(int row, float rate) {
    Total all;
    all.template merge<warps>(warps, rate, [&](int from) { return in_shared(row * row_pitch + from * room_bytes); });
    return all;
  }

  static AW_DEVICE int column(int chunk) { return 128 * chunk + 4 * tile::lane_index() % head; }
  static AW_DEVICE bool has_columns() { return 4 * tile::lane_index() < head; }

  static AW_DEVICE Total in_shared(int place) {
    Total own{simt::load_shared<SoftmaxState>(place)};
    AW_UNROLL
    for (int c = 0; c < chunks; ++c) own.set_chunk(c, simt::load_shared<Chunk>(place + 16 + 4 * column(c)));
    return own;
  }

  static AW_DEVICE void store_part(float* floats, const Total& own) {
    if (tile::lane_index() == 0) simt::store_global(floats, own.state);
    AW_UNROLL
    for (int c = 0; c < chunks; ++c) {
      if (has_columns()) simt::store_global(floats + 4 + column(c), own.chunk(c));
    }
  }

  /// Of a row that has seen all its keys.
  static AW_DEVICE void store_result(const Problem& p, const Unit& unit, int row, Total& all) {
    const RowTarget target = finish_row<tile::GlobalMemory>(p, unit, row, all.state, tile::lane_index() == 0);
    AW_UNROLL
    for (int c = 0; c < chunks; ++c) {
      if (has_columns()) store_columns<tile::GlobalMemory>(p, unit, row, target, column(c), all.values + 4 * c);
    }
  }
};

}  // namespace anywarp::attention
