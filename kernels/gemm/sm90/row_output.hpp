#pragma once

// The epilogue of main loops in which a warp has 16 tokens, and a run of the weights' rows as its columns.

#include "kernels/gemm/sm90/affines.hpp"

namespace anywarp::gemm {

/// Calls `function` with a half of the `Known` type, or where that is void with the one that `is_bf16` chooses.
template <class Known, class Function>
AW_DEVICE void with_half([[maybe_unused]] bool is_bf16, Function function) {
  if constexpr (std::is_void_v<Known>) {
    is_bf16 ? function(BF16{}) : function(F16{});
  } else {
    function(Known{});
  }
}

/// Scale, bias, activation and gate. Gated, the gates are the first half of the columns, and become the results.
template <int count>
AW_DEVICE void finish_columns(const Arguments& a, AffineTable& table, float (&sums)[count]) {
  table.use(a, [&](int affines) {
    AW_UNROLL
    for (int i = 0; i < count; i += 4) {
      const auto two = simt::load_shared<Chunk>(affines + 16 * (i + tile::lane_index() % 4));
      AW_UNROLL
      for (int own = i; own < i + 4; ++own)
        sums[own] = Affine{element<float>(two, own % 2 * 2), element<float>(two, own % 2 * 2 + 1)}(sums[own]);
    }
  });
  activate_and_gate<count / 2>(a.problem.epilogue,
                               [&](int i, int half) -> float& { return sums[half * count / 2 + i]; });
}

/// Stores a warp's 16 rows of `width` columns, through one of its `slots`. An MMA may be running, so this has few
/// registers.
template <int width, int slots>
class RowOutput {
 public:
  using Staged = sm90::StagedOutput<width, slots>;

  static AW_DEVICE bool is_dead(const Work& work, int warp, int rows = 16) {
    const int row = work.row + 16 * warp;
    return row >= work.segment.end || row + rows <= work.segment.first || work.segment.first >= work.segment.end;
  }

  /// Of rows that are not dead. `for_each_piece(function)` calls `function(sums, column, room)` for each run of `width`
  /// columns, once its slot is free. The branches are outside that, since each jump to cold code delays the kernel's
  /// end. Only dense rows with staged stores have a `Known` type.
  template <class Known = void, class ForEachPiece>
  static AW_DEVICE void store(const Arguments& a, const Work& work, int warp, int lane, ForEachPiece for_each_piece) {
    const Problem& p = a.problem;
    const Segment& live = work.segment;
    const int row = work.row + 16 * warp;
    // TMA writes whole boxes, so the lanes store rows of which some are dead.
    constexpr bool is_known = !std::is_void_v<Known>;
    const bool is_whole = is_known || (row >= live.first && lesser(row + 16, p.m()) <= live.end);
    const auto send_as = [&](auto half) {
      for_each_piece([&](const float* sums, int column, int room) {
        Staged::template stage<decltype(half)>(sums, room, lane);
        if (is_whole) return Staged::send({a.out, row, column, live.batch}, room, lane);
        Staged::store_rows(p.epilogue.out.at(live.batch, row, column), p.epilogue.out.row_pitch,
                           {greater(live.first - row, 0), lesser(live.end - row, 16), p.epilogue.columns - column},
                           room, lane);
      });
    };
    if (is_known || a.staged_stores) {
      with_half<Known>(p.epilogue.out_type == DType::bf16, send_as);
    } else {
      for_each_piece(
          [&](const float* sums, int column, int room) { store_each(p, sums, live, row, column, room, lane); });
    }
  }

 private:
  static AW_DEVICE void store_each(const Problem& p, const float* sums, const Segment& live, int row, int column,
                                   int room, int lane) {
    AW_UNROLL
    for (int lower = 0; lower < 2; ++lower) {
      stage_eight_rows(sums, lower, room + 8 * lane);
      store_eight_rows(p.epilogue, live, row + 8 * lower, column, room, lane);
    }
    if (slots > 1 && lane == 0) sm90::commit_stores();  // The slots are counted by their groups.
  }

  /// Each pair is swapped. A store wants its registers side by side, so this puts each accumulator in the other bank
  /// from the product that is added to it, and block fp8 is 2% faster.
  static AW_DEVICE void stage_eight_rows(const float* sums, int lower, int offset) {
    AW_UNROLL
    for (int i = 0; i < width / 8; ++i)
      simt::store_shared(offset + 256 * i, FloatPair{sums[4 * i + 2 * lower + 1], sums[4 * i + 2 * lower]});
    __syncwarp();
  }

  static AW_DEVICE void store_eight_rows(const Epilogue& epilogue, const Segment& live, int row, int column, int room,
                                         int lane) {
    AW_ROLLED
    for (int m = greater(row, live.first); m < lesser(row + 8, live.end); ++m) {
      char* out = epilogue.out.at(live.batch, m, column + lane);
      const int offset = room + lane / 8 * 256 + (m - row) * 32 + ((lane & 7) ^ 1) * 4;
      AW_UNROLL
      for (int n = 0; n < width; n += 32) {
        if (n + lane < lesser(+width, epilogue.columns - column)) {
          store_as<tile::GlobalMemory>(epilogue.out_type, out + n * epilogue.out.column_pitch,
                                       simt::load_shared<float>(offset + 32 * n));
        }
      }
    }
    __syncwarp();
  }
};

}  // namespace anywarp::gemm
