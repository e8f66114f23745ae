#pragma once

// From a platform's table of GEMM presets to variants.

#include <iterator>
#include <string>
#include <utility>

#include "backends/numeric.hpp"
#include "kernels/tiers.hpp"
#include "platforms/gemm_tile.hpp"

namespace anywarp {

template <class Function, int... indices>
std::vector<Variant> variants_of(Function make, std::integer_sequence<int, indices...> /*sequence*/) {
  return {make(std::integral_constant<int, indices>{})...};
}

/// `make(index)` for each of `count` presets, with the index as a compile-time constant.
template <int count, class Function>
std::vector<Variant> variants_of(Function make) {
  return variants_of(make, std::make_integer_sequence<int, count>{});
}

inline std::string block_name(GemmTile::Extents block) {
  return "bm_" + std::to_string(block.m) + ".bn_" + std::to_string(block.n) + ".bk_" + std::to_string(block.k);
}

/// What follows its family's prefix.
inline std::string variant_name(const GemmTile& tile) {
  return (tile.loop == GemmTile::Loop::stream ? "stream." : "") + block_name(tile.block) + ".w_" +
         std::to_string(tile.warp_count());
}

inline i64 tile_count(GemmTile::Extents block, i64 m, i64 n) {
  return ceil_div<i64>(m, block.m) * ceil_div<i64>(n, block.n);
}

}  // namespace anywarp
