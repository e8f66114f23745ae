#pragma once

#include "backends/block_order.hpp"
#include "backends/kokkos/loads.hpp"

namespace anywarp::generic {

/// The generic tier's tiled GEMM: out = a · bᵀ, with both operands widened to f32 in scratch memory.
///
/// Operands has `batches()`, `m()`, `n()`, `k()` and `aligned()`, and `for_each_segment(batch, first, count,
/// function)`, which calls `function(segment, first, end)` for each stretch of those rows that shares its b. A segment
/// has `load_a(row, k, run, whole)` and `load_b(row, k, run, whole, held_scale)`, which work as `load_run` does;
/// `b_at(row, k)`, an address; and `store(m, n, sums)`, which takes the sums of `stored_together` columns, 1, 2 or 4,
/// of which the first is live.
template <class Operands>
struct TiledProduct {
  static constexpr int side = 128, depth = 32;
  // A patch is the sums that stay in registers through a K tile. A GPU thread has one; the CPU's takes all in turn.
  static constexpr int patch_m = on_gpu || pack_width == 16 ? 8 : 4, patch_packs = on_gpu ? 8 : 2;
  static constexpr int patch_n = patch_packs * pack_width;
  using Patch = Pack[patch_m][patch_packs];
  static constexpr int patches_n = side / patch_n, patches = side / patch_m * patches_n;
  static constexpr int team_size = on_gpu ? patches : 1, vector_length = 1, own_patches = patches / team_size;

  struct alignas(64) Scratch {
    float a[depth][side];
    float b[depth][side];
  };
  static constexpr int scratch_bytes = TeamShared<Scratch>::scratch_bytes;

  Operands operands;

  i64 teams() const {
    return operands.batches() * ceil_div<i64>(operands.m(), side) * ceil_div<i64>(operands.n(), side);
  }

  KOKKOS_INLINE_FUNCTION void operator()(const Team& team) const {
    const int tiles_m = ceil_div(operands.m(), +side);
    const int tiles_n = ceil_div(operands.n(), +side);
    const TileIndex tile = banded_tile(team.league_rank() % (tiles_m * tiles_n), tiles_m, tiles_n);
    TeamShared<Scratch> shared;
    Scratch& scratch = shared.of(team);
    operands.for_each_segment(team.league_rank() / (tiles_m * tiles_n), tile.m * side, side,
                              [&](const auto& segment, int first, int end) {
                                multiply_tile(team, scratch, segment, first, end, tile.n * side);
                              });
  }

 private:
  template <class Segment>
  KOKKOS_INLINE_FUNCTION void multiply_tile(const Team& team, Scratch& scratch, const Segment& segment, int first_m,
                                            int end_m, int first_n) const {
    const int live_patches = ceil_div(end_m - first_m, +patch_m) * patches_n;
    const auto for_each_patch = [&](auto function) {
      for (int own = 0; own < own_patches; ++own) {
        const int patch = own * team_size + team.team_rank();
        if (patch < live_patches) function(own, patch / patches_n * patch_m, patch % patches_n);
      }
    };

    Patch sums[own_patches] = {};
    for (int k = 0; k < operands.k(); k += depth) {
      const auto stage_both = [&](auto whole) {
        stage(team, scratch.a, end_m - first_m,
              [&](int row, int at, Run& values) { segment.load_a(first_m + row, k + at, values, whole); });
        stage(team, scratch.b, operands.n() - first_n, [&](int row, int at, Run& values) {
          HeldScale none;
          segment.load_b(first_n + row, k + at, values, whole, none);
        });
      };
      if (k < whole_steps_end(operands.k(), depth, operands.aligned())) {
        stage_both(std::true_type{});
      } else {
        stage_both(std::false_type{});
      }
      team.team_barrier();
      for_each_patch([&](int own, int row, int patch_col) { multiply(scratch, row, patch_col, sums[own]); });
      team.team_barrier();
    }
    for_each_patch([&](int own, int row, int patch_col) {
      AW_UNROLL
      for (int i = 0; i < patch_m * patch_n; i += Segment::stored_together) {
        const int m = first_m + row + i / patch_n;
        const int n = first_n + column(patch_col, i % patch_n);
        if (m < end_m && n < operands.n()) segment.store(m, n, &float_at(sums[own][i / patch_n], i % patch_n));
      }
    });
  }

  /// On a GPU a patch's columns come in fours, so that neighbouring threads read neighbouring banks.
  static KOKKOS_INLINE_FUNCTION int column(int patch_col, int index) {
    return on_gpu ? (index / 4 * patches_n + patch_col) * 4 + index % 4 : patch_col * patch_n + index;
  }

  template <class Load>
  static KOKKOS_INLINE_FUNCTION void stage(const Team& team, float (&tile)[depth][side], int live_rows, Load load) {
    for (int piece = team.team_rank(); piece < side * depth / Run::length; piece += team_size) {
      const int row = piece % side;
      const int at = piece / side * Run::length;
      Run values = {};
      if (row < live_rows) load(row, at, values);
      AW_UNROLL_EVERYWHERE
      for (int i = 0; i < Run::length; ++i) tile[at + i][row] = values[i];
    }
  }

  static KOKKOS_INLINE_FUNCTION void multiply(const Scratch& scratch, int row, int patch_col, Patch& sums) {
    // A copy that nothing can alias, so that it stays in registers.
    Patch held;
    const auto for_each_pack = [](auto function) {
      AW_UNROLL_EVERYWHERE
      for (int i = 0; i < patch_m * patch_packs; ++i) function(i / patch_packs, i % patch_packs);
    };
    for_each_pack([&](int i, int j) { held[i][j] = sums[i][j]; });
    for (int k = 0; k < depth; ++k) {
      for_each_pack([&](int i, int j) {
        held[i][j] += scratch.a[k][row + i] * PlainMemory::load<Pack>(&scratch.b[k][column(patch_col, j * pack_width)]);
      });
    }
    for_each_pack([&](int i, int j) { sums[i][j] = held[i][j]; });
  }
};

template <class Operands>
void launch_tiled_product(const Stream& stream, const Operands& operands) {
  const TiledProduct<Operands> kernel{operands};
  launch(stream, kernel.teams(), kernel);
}

}  // namespace anywarp::generic
