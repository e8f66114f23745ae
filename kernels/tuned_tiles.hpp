#pragma once

// The tiles that a build has beyond its platform's presets: the winners of tuned.json, and the grid of a sweep.
// cmake/tuning.cmake lists them by the parameters in their names, and the rest of each is derived here.

#include <iterator>

#include "core/platform.hpp"
#include "kernels/gemm_presets.hpp"
#include "platform.hpp"
#include "primitives.hpp"

namespace anywarp {

/// One that has no `warps` ends a list.
struct NamedTile {
  bool streams;
  int m, n, k, warps;
  int head;  // Attention's padded head size.
};

template <class Tile, int capacity>
struct TileList {
  Tile tiles[capacity] = {};
  int count = 0;
  int presets = 0;  // These come first.
};

/// The presets, and each of `named` as `derive` completes it. `absorbs(earlier, tile)` says whether the two have one
/// name, and may widen the earlier to serve for both.
template <class Tile, std::size_t presets, std::size_t names, class Derive, class Absorbs>
constexpr auto joined(const Tile (&own)[presets], const NamedTile (&named)[names], Derive derive, Absorbs absorbs) {
  TileList<Tile, presets + names> list;
  for (const Tile& tile : own) list.tiles[list.count++] = tile;
  list.presets = list.count;
  for (std::size_t i = 0; named[i].warps > 0; ++i) {
    const Tile tile = derive(named[i]);
    bool known = false;
    for (int earlier = 0; earlier < list.count && !known; ++earlier) known = absorbs(list.tiles[earlier], tile);
    if (!known) list.tiles[list.count++] = tile;
  }
  return list;
}

/// What an operation's tile kernel asks of a GemmTile.
struct GemmNeeds {
  int token_bytes, weight_bytes;  // Of one element.
  int scale_bytes;                // Of a row's 128 elements, at most.
  bool may_stream;
  int least_warp_k, most_warp_k;  // 0 for a chunk a lane, and for any.
  int most_sums;                  // A lane's.
};

struct AtomShape {
  int rows, cols, k_groups;
};

constexpr AtomShape atom_shape(bool streams) {
  constexpr AtomShape streamed{tile::StreamAtom::rows, tile::StreamAtom::cols, tile::StreamAtom::k_groups};
  return streams ? streamed : AtomShape{tile::Atom::rows, tile::Atom::cols, tile::Atom::k_groups};
}

/// The split among warps that splits K least, and then has the squarest warp tile. No `stages` if there is none.
constexpr GemmTile derived_gemm_tile(const NamedTile& name, const GemmNeeds& needs) {
  const AtomShape atom = atom_shape(name.streams);
  const int depth = needs.least_warp_k > 0 ? needs.least_warp_k : 16 / needs.weight_bytes * atom.k_groups;
  const int threads = name.warps * tile::lanes;
  const int token_chunks = name.k * needs.token_bytes / 16;
  const int stage_bytes = name.k * (name.m * needs.token_bytes + (name.streams ? 0 : name.n * needs.weight_bytes));
  const int scale_bytes = name.k * (name.m + name.n) / 128 * needs.scale_bytes + 1024;
  const int stages = name.streams
                         ? 2
                         : greater(lesser(static_cast<int>(platform.shared_bytes) / (stage_bytes + scale_bytes),
                                          lesser(4, +tile::Copies<1>::max_stages)),
                                   2);

  GemmTile best{name.streams ? GemmTile::Loop::stream : GemmTile::Loop::tiled,
                {name.m, name.n, name.k},
                {1, 1, name.warps},
                0,
                1};
  const bool rescales = !std::is_same_v<tile::Unit<BF16>, BF16>;
  const bool powers_of_two = (name.k & (name.k - 1)) == 0 && (name.warps & (name.warps - 1)) == 0;
  const bool copies_fit = tile::has_async_copies || stage_bytes / threads <= 256;
  if (!powers_of_two || !copies_fit || threads > 512 || token_chunks > (rescales ? tile::lanes : threads) ||
      name.n % 16 != 0)
    return best;
  // A pass of a copy takes gates and partners alike.
  if (name.streams ? !needs.may_stream || name.n * name.k / threads > 256 : name.k * needs.weight_bytes / 8 > threads)
    return best;
  int least_perimeter = INT_MAX;
  for (int along_k = 1; along_k <= name.warps && best.stages == 0; along_k *= 2) {
    for (int along_m = 1; along_m * along_k <= name.warps && (along_m == 1 || !name.streams); along_m *= 2) {
      const int along_n = name.warps / along_k / along_m;
      const int m = name.m / along_m;
      const int n = name.n / along_n;
      const bool whole =
          name.m % (along_m * atom.cols) == 0 && name.n % (along_n * atom.rows) == 0 && name.k % (along_k * depth) == 0;
      const bool within = needs.most_warp_k == 0 || name.k / along_k <= needs.most_warp_k;
      if (!whole || !within || m * n / tile::lanes > needs.most_sums || m + n >= least_perimeter) continue;
      least_perimeter = m + n;
      best.warps = {along_m, along_n, along_k};
      best.stages = stages;
    }
  }
  return best;
}

template <std::size_t presets, std::size_t names>
constexpr auto gemm_tiles(const GemmTile (&own)[presets], const NamedTile (&named)[names], GemmNeeds needs) {
  return joined(
      own, named, [needs](const NamedTile& name) { return derived_gemm_tile(name, needs); },
      [](const GemmTile& a, const GemmTile& b) {
        return a.loop == b.loop && a.block.m == b.block.m && a.block.n == b.block.n && a.block.k == b.block.k &&
               a.warp_count() == b.warp_count();
      });
}

}  // namespace anywarp
