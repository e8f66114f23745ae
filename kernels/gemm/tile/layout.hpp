#pragma once

// What a block of the tile tier works on, and how its warps share that out.

#include "backends/tile/k_loop.hpp"
#include "backends/tile/sources.hpp"
#include "backends/tile/sums.hpp"
#include "kernels/gemm/problem.hpp"
#include "platforms/gemm_tile.hpp"

namespace anywarp::gemm::tiled {

/// The order in which tiles take the weights' rows. When they are gated, each gate comes just before its partner.
struct RowOrder {
  int gated;  // 0 or 1.
  int columns;

  static RowOrder of(const Operands& op) { return {op.gated ? 1 : 0, static_cast<int>(op.columns())}; }
  AW_DEVICE int operator()(int place) const { return (place >> gated) + (place & gated) * columns; }
};

/// As GlobalRows, in that order.
struct WeightRows {
  const char* data;
  i64 pitch;
  int live;
  RowOrder order;

  AW_DEVICE const char* row(int place) const { return data + order(place) * pitch; }
};

/// One pass of a block: a segment's rows, by the weights' from `first_row` on, over `k` columns from `first_k`.
struct Work {
  Segment segment;
  RowOrder order;
  int first_row;
  int first_k, k;

  template <int bits>
  AW_DEVICE GlobalRows tokens(const Problem& p) const {
    return {p.x.at(segment.batch, segment.first) + first_byte<bits>(), p.x.row_pitch, segment.end - segment.first};
  }
  template <int bits>
  AW_DEVICE WeightRows weights(const Problem& p) const {
    return {p.w.data.at(segment.matrix, order(first_row)) + first_byte<bits>(), p.w.data.row_pitch, p.n - first_row,
            order};
  }
  /// For what is kept for each row, at `place + later` with `later` even. Places past N give some row within it.
  AW_DEVICE int weight_row(const Problem& p, int place, int later = 0) const {
    return lesser(order(first_row + place) + (later >> order.gated), p.n - 1);
  }

 private:
  template <int bits>
  AW_DEVICE i64 first_byte() const {
    return i64{first_k / 8} * bits;
  }
};

/// The backend's widest atom.
template <class Atom, class = void>
struct Widest {
  using Type = Atom;
};
template <class Atom>
struct Widest<Atom, std::void_t<typename Atom::Wide>> {
  using Type = typename Atom::Wide;
};

/// Preset `index` of a family. The weights are the MMA's A operand and the tokens its B, since B is the narrow side of
/// every MMA.
template <class OwnFamily, int index>
struct Layout {
  using Family = OwnFamily;
  static constexpr GemmTile config = Family::tiles.tiles[index];
  static constexpr int bm = config.block.m, bn = config.block.n, bk = config.block.k, stages = config.stages;
  static constexpr int warps_m = config.warps.m, warps_n = config.warps.n, warps_k = config.warps.k;
  static constexpr int warp_m = bm / warps_m, warp_n = bn / warps_n, warp_k = bk / warps_k;
  static constexpr bool streams = config.loop == GemmTile::Loop::stream;
  // Where the MMAs are the limit, late copies are up to 7% faster on Hopper, and spread ones up to 4% more. Elsewhere
  // they would leave less in flight.
  static constexpr bool may_delay = bm >= 64 && !streams && tile::has_async_copies;
  static constexpr auto late = may_delay && stages > 2 ? tile::Copying::last : tile::Copying::first;
  static constexpr auto spread = may_delay ? tile::Copying::spread : tile::Copying::first;
  /// For a main loop with no branches: interleaved where it can be.
  static constexpr tile::Copying interleaved_or(tile::Copying other) {
    return stages == 1 ? tile::Copying::interleaved : other;
  }
  static constexpr int threads = config.warp_count() * tile::lanes;

  // Tiles of one stage are those that the MMAs limit. A lone atom's would each wait for the last.
  using Wide = typename Widest<tile::Atom>::Type;
  static constexpr bool is_wide = stages == 1 && warp_k == 64 && warp_n % Wide::rows == 0 && warp_m % Wide::cols == 0 &&
                                  warp_n * warp_m > Wide::rows* Wide::cols;
  using Atom = std::conditional_t<streams, tile::StreamAtom, std::conditional_t<is_wide, Wide, tile::Atom>>;
  static constexpr int slabs = warp_k / (16 * Atom::k_groups);
  static_assert(warp_n % Atom::rows == 0 && warp_m % Atom::cols == 0 && warp_k % (8 * Atom::k_groups) == 0);
  static_assert(!streams || stages == 2, "registers hold one K tile ahead");

  using Sums = tile::Sums<Atom, warp_n / Atom::rows, warp_m / Atom::cols>;
  /// 8-bit weights, whose lanes take 16 bytes at a time.
  using Bytes = std::conditional_t<streams, tile::StreamedBytes<Atom, Sums::row_atoms, greater(slabs, 1), bk>,
                                   tile::StagedBytes<Atom, bn, bk, threads, stages>>;
  template <class T, int rows>
  using Halves = tile::StagedHalves<T, rows, bk, threads, stages>;

  // This warp's place in the block's tile.
  int k_part = warps_k == 1 ? 0 : tile::warp_index() / (warps_m * warps_n);
  int first_row = tile::warp_index() % warps_n * warp_n;
  int first_token = tile::warp_index() / warps_n % warps_m * warp_m;
  int first_k = k_part * warp_k;

  /// At the start of shared memory.
  AW_DEVICE Bytes bytes(const WeightRows& rows) const {
    static_assert(warp_k % (16 * Atom::k_groups) == 0);
    return {rows, 0, first_row, first_k / 16};
  }
};

}  // namespace anywarp::gemm::tiled
