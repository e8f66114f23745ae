#pragma once

// A chunk's tiles in shared memory, with their tokens in the order of state_rows.hpp.

#include "kernels/gated_delta/state_rows.hpp"
#include "platform.hpp"

namespace anywarp::gated_delta {

/// A block's copy of one tile of each chunk. Row r gets token `carried_key(r)`, and what is dead becomes zeros.
template <class Tile, int threads>
class ChunkCopy {
  using Share = tile::TileShare<Tile, threads>;

 public:
  /// A token's 16-byte pieces are `piece_pitch` apart, and only the first `pieces` exist.
  AW_DEVICE ChunkCopy(const char* first, i64 pitch, int zero, int pieces, i64 piece_pitch = 16)
      : data_(first + (token(0) + zero) * pitch + (Share::chunk() + zero) * piece_pitch),
        pitch_(pitch),
        exists_(Share::chunk() < pieces) {}

  static AW_DEVICE int token(int pass) {
    return tile::Atom::carried_key(Share::first_row()) + tile::Atom::carried_key(pass * Share::row_step);
  }

  /// Those of all passes differ by constants.
  static AW_DEVICE int offset(const Tile& tile, int pass) {
    return Share::row_step % 8 == 0 ? tile.offset(pass * Share::row_step, 0, Share::first_row(), Share::chunk())
                                    : Share::offset(tile, pass);
  }

  AW_DEVICE void clear() { copies_ = {}; }

  AW_DEVICE void start(const Tile& tile, int live) {
    Share::for_each_pass([&](int pass, int /*row*/) {
      copies_.start(pass, offset(tile, pass), data_ + tile::Atom::carried_key(pass * Share::row_step) * pitch_,
                    exists_ && token(pass) < live);
    });
    data_ += chunk_tokens * pitch_;
  }

  AW_DEVICE void finish(const Tile& tile) const {
    Share::for_each_pass([&](int pass, int /*row*/) { copies_.finish(pass, offset(tile, pass)); });
  }

 private:
  const char* data_;
  i64 pitch_;
  bool exists_;
  tile::Copies<Share::passes> copies_;
};

/// A chunk's values, which lanes read an element at a time. Where one such read takes two rows that are eight apart,
/// the swizzle alone would leave them in the same banks.
template <int columns>
struct ValueTile : tile::SharedTile<chunk_tokens, 2 * columns> {
  using Plain = tile::SharedTile<chunk_tokens, 2 * columns>;

  static AW_DEVICE u32 twist(u32 row) { return tile::Atom::c_col(tile::lanes - 1, 0) == 8 ? row >> 2 & 2 : 0; }

  AW_DEVICE int offset(u32 row, u32 chunk) const { return Plain::offset(row, chunk ^ twist(row)); }
  AW_DEVICE int offset(int row, int chunk, int own_row, int own_chunk) const {
    return Plain::offset(row, chunk, own_row, own_chunk ^ twist(row + own_row));
  }
};

}  // namespace anywarp::gated_delta
