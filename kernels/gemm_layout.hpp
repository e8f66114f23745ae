#pragma once

#include "backends/tile/sources.hpp"
#include "backends/tile/sums.hpp"
#include "platforms/gemm_tile.hpp"

namespace anywarp {

/// How a GEMM of the tile tier shares `Preset::config` out among its warps. The weights are the
/// matrix unit's A operand and the tokens its B, since B is the narrow side of every unit.
template <class Preset>
struct GemmLayout {
  static constexpr GemmTile config = Preset::config;
  static constexpr int bm = config.block.m, bn = config.block.n, bk = config.block.k, stages = config.stages;
  static constexpr int warps_m = config.warps.m, warps_n = config.warps.n, warps_k = config.warps.k;
  static constexpr int warp_m = bm / warps_m, warp_n = bn / warps_n, warp_k = bk / warps_k;
  static constexpr bool streams = config.loop == GemmTile::Loop::stream;
  static constexpr int threads = config.warp_count() * tile::lanes;

  using Atom = std::conditional_t<streams, tile::StreamAtom, tile::Atom>;
  static constexpr int slabs = warp_k / (16 * Atom::k_groups);
  static_assert(warp_n % Atom::rows == 0 && warp_m % Atom::cols == 0 && warp_k % (8 * Atom::k_groups) == 0);
  static_assert(!streams || stages == 2, "registers hold one K tile ahead");

  using Sums = tile::Sums<Atom, warp_n / Atom::rows, warp_m / Atom::cols>;
  using Weights = std::conditional_t<streams, tile::StreamedBytes<Atom, Sums::row_atoms, greater(slabs, 1), bk>,
                                     tile::StagedBytes<Atom, bn, bk, threads, stages>>;
  static constexpr int merge_bytes = Sums::merge_bytes(warps_k, warps_m* warps_n);

  // This warp's place in the block's tile.
  int warp_tile = tile::warp_index() % (warps_m * warps_n);
  int k_part = warps_k == 1 ? 0 : tile::warp_index() / (warps_m * warps_n);
  int first_row = warp_tile % warps_n * warp_n;
  int first_token = warp_tile / warps_n * warp_m;
  int first_k = k_part * warp_k;

  /// 8-bit weights, at the start of shared memory.
  AW_DEVICE Weights weights(const GlobalRows& rows) const {
    static_assert(warp_k % (16 * Atom::k_groups) == 0);
    return {rows, 0, first_row, first_k / 16};
  }

  /// Totals over the warps that split K. Returns whether this lane is the one to store them.
  AW_DEVICE bool merge(Sums& sums) const {
    return sums.template merge_k_parts<warps_k, warps_m * warps_n>(k_part, warp_tile);
  }
};

}  // namespace anywarp
