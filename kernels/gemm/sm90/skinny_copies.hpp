#pragma once

// The ring of Hopper's skinny GEMM, and the warpgroup that fills it with cp.async. TMA's boxes have one height, and
// would bring dead tokens too.

#include "backends/cuda/sm80/one_use_copies.hpp"
#include "backends/tile/addresses.hpp"
#include "kernels/gemm/sm90/skinny_shares.hpp"

namespace anywarp::gemm {

/// A *box* is one block of scales along K. It has 16 rows for each warp, which are eight pairs' first rows and then
/// their second, and after those the tokens. Its scales are those of each pair's rows, and then the tokens'.
struct SkinnyRing {
  static constexpr int stages = 4, boxes = 2, depth = boxes * scale_block, w_scales = 2 * Share::most_pairs;
  static constexpr int weight_bytes = w_scales * scale_block, box_bytes = weight_bytes + Share::tokens * scale_block;
  static constexpr int scale_bytes = 4 * (w_scales + Share::tokens), scales_at = stages * boxes * box_bytes;
  using List = Shares<scales_at + stages * boxes * scale_bytes>;

  static AW_DEVICE int box(int stage) { return stage * boxes * box_bytes; }
  static AW_DEVICE int scales(int stage) { return scales_at + stage * boxes * scale_bytes; }
  static AW_DEVICE int after(int stage) { return stage + 1 == stages ? 0 : stage + 1; }
};

/// Eight threads copy a row. Each has a token, two pairs that are 16 apart, and at most one scale.
class SkinnyCopies {
  using Ring = SkinnyRing;
  using List = Ring::List;

 public:
  /// `x_rows` is null unless the tokens are gathered.
  AW_DEVICE SkinnyCopies(const Problem& p, int pairs, const int* x_rows)
      : p_(p), pairs_(pairs), x_rows_(x_rows), share_(List::share()), item_(share_.first_item()) {}

  /// The block's next step. Dead rows and tokens stay as they were, which spoils only their own sums: zeros would cost
  /// as much as loads.
  AW_DEVICE void start(int stage) {
    if (k_left_ <= 0) aim();
    const tile::OneUseCopies copies(Ring::box(stage) + sm90::box_offset(row() + row() / 8 * 8, thread() % 8));
    const int token_at = Ring::box(stage) + Ring::weight_bytes + sm90::box_offset(row(), thread() % 8);
    const bool has_scale = has_w_scale() ? p_.w.scale.data != nullptr : thread() < Ring::w_scales + Share::tokens;
    AW_UNROLL
    for (int box = 0; box < Ring::boxes; ++box) {
      if (box > 0 && box * scale_block >= k_left_) break;
      AW_UNROLL
      for (int i = 0; i < 4; ++i) {
        const int offset = box * Ring::box_bytes + (i / 2 * 32 + i % 2 * 8) * scale_block;
        if (has_row_[i]) copies.start(offset, rows_[i] + box * scale_block, /*live=*/true);
      }
      if (has_token_) sm90::copy_chunk(token_at + box * Ring::box_bytes, token_ + box * scale_block);
      if (has_scale) sm90::copy_word(Ring::scales(stage) + box * Ring::scale_bytes + 4 * thread(), scale_);
      scale_ += has_w_scale() ? p_.w.scale.column_pitch : p_.x_scale.column_pitch;
    }
    AW_UNROLL
    for (const char*& own : rows_) own += Ring::depth;
    token_ += Ring::depth;
    k_left_ -= Ring::depth;
  }

 private:
  static AW_DEVICE int thread() { return simt::thread_index() & (sm90::warpgroup_threads - 1); }
  static AW_DEVICE int row() { return thread() >> 3; }
  static AW_DEVICE bool has_w_scale() { return thread() < Ring::w_scales; }

  AW_DEVICE void aim_at_tile() {
    tile_ = item_.tile;
    const Segment live = List::tile(tile_);
    const auto token = [&](int index) {
      const int own = lesser(live.first + index, live.end - 1);
      return x_rows_ != nullptr ? simt::load_global<int>(x_rows_ + own) : own;
    };
    matrix_ = p_.w.data.at(live.matrix, 0) + 16 * (thread() % 8);
    first_token_ = p_.x.at(live.batch, token(row())) + 16 * (thread() % 8);
    has_token_ = live.first + row() < live.end;
    first_scale_ =
        has_w_scale() ? p_.w.scale.at(live.matrix, 0) : p_.x_scale.at(live.batch, token(thread() % Share::tokens));
  }

  AW_DEVICE void aim() {
    if (item_.tile != tile_) aim_at_tile();
    AW_UNROLL
    for (int i = 0; i < 4; ++i) {
      const int own = row() + 16 * (i / 2), pair = item_.pair + own;
      rows_[i] = tile::advanced(matrix_, pair + i % 2 * pairs_, static_cast<u32>(p_.w.data.row_pitch));
      has_row_[i] = own < share_.height && pair < (i % 2 == 0 ? pairs_ : p_.n - pairs_);
    }
    token_ = first_token_;
    const int scaled = has_w_scale() ? lesser(item_.pair + thread() / 2 + thread() % 2 * pairs_, p_.n - 1) : 0;
    scale_ =
        tile::advanced(first_scale_, static_cast<u32>(scaled) / scale_block, static_cast<u32>(p_.w.scale.row_pitch));
    item_ = share_.after(item_, pairs_);
    k_left_ = p_.k;
  }

  const Problem& p_;
  int pairs_;
  const int* x_rows_;
  Share share_;
  Share::Item item_;  // The next.
  int tile_ = -1, k_left_ = 0;
  const char *matrix_ = nullptr, *first_token_ = nullptr, *first_scale_ = nullptr;  // Of the tile.
  const char *rows_[4] = {}, *token_ = nullptr, *scale_ = nullptr;
  bool has_row_[4] = {}, has_token_ = false;
};

}  // namespace anywarp::gemm
