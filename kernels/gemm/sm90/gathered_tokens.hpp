#pragma once

// A tile's tokens where each may be any row of x, which TMA cannot address. Two producer warps copy them with cp.async
// into the places that TMA would have given them, and the stage's barrier counts those copies.

#include "backends/tile/warp.hpp"
#include "kernels/gemm/sm90/arguments.hpp"

namespace anywarp::gemm {

inline constexpr int gathering_warps = 2;

/// Eight lanes take a row, so the warps take eight rows a pass.
template <int most_tokens, int most_boxes = 1>
class GatheredTokens {
  static constexpr int passes = most_tokens / 8, batch_passes = 4, box_bytes = most_tokens * sm90::box_row_bytes;

 public:
  /// By a whole warp, whose `turn` tells it from the other. Dead rows repeat a live one, or stay as they were.
  AW_DEVICE GatheredTokens(const Arguments& a, const Work& work, int turn)
      : p_(a.problem),
        boxes_(most_boxes > 1 ? a.layout.token_bytes / box_bytes : 1),
        end_(work.segment.end - work.row) {
    const int row = 4 * turn + tile::lane_index() / 8;
    place_ = sm90::box_offset(row, tile::lane_index() % 8);
    sm90::wait_for_earlier_kernels();
    AW_UNROLL
    for (int pass = 0; pass < passes; ++pass) {
      const int own = greater(lesser(work.row + 8 * pass + row, work.segment.end - 1), work.segment.first);
      rows_[pass] = simt::load_global<u32>(a.x_rows + own);
    }
  }

  AW_DEVICE void copy(int stage, int step, sm90::Barrier filled) const {
    AW_UNROLL
    for (int box = 0; box < most_boxes && box < boxes_; ++box) copy_box(stage + box * box_bytes, step * boxes_ + box);
    filled.arrive_after_copies();
  }

 private:
  /// 128 bytes of each row, with zeros past its end.
  AW_DEVICE void copy_box(int box, int along_k) const {
    const int byte = along_k * sm90::box_row_bytes + tile::lane_index() % 8 * 16;
    const bool is_live = byte < p_.k * static_cast<int>(p_.x.column_pitch);
    const char* column = simt::pinned(p_.x.data + (is_live ? byte : 0));
    const auto pitch = static_cast<u32>(p_.x.row_pitch);
    AW_UNROLL
    for (int pass = 0; pass < passes; ++pass) {
      if (pass % batch_passes == 0 && 8 * pass >= end_) break;
      // Pinned, or the products are kept in registers, of which a producer has few.
      sm90::copy_chunk(box + place_ + 8 * pass * sm90::box_row_bytes,
                       column + std::uint64_t{simt::pinned(rows_[pass])} * pitch, is_live);
    }
  }

  const Problem& p_;
  int boxes_;
  int end_;  // Of the live rows.
  int place_;
  u32 rows_[passes];
};

}  // namespace anywarp::gemm
