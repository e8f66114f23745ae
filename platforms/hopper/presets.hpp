#pragma once

#include "platforms/gemm_tile.hpp"
#include "platforms/hopper/warpgroup_tile.hpp"

namespace anywarp::presets {

// Columns: loop, block {m, n, k}, warps {m, n, k}, stages, blocks a multiprocessor, largest M, grid.
inline constexpr GemmTile quant_gemm[] = {
    {stream, {8, 128, 256}, {1, 8, 1}, 2, 2, 8, fills_card},
    {stream, {8, 64, 256}, {1, 4, 1}, 2, 5, 8, fills_card},
    {stream, {8, 128, 128}, {1, 8, 1}, 2, 4, 8, fills_card},
    {stream, {8, 64, 512}, {1, 4, 2}, 2, 2, 8, fills_card},
    {stream, {8, 32, 1024}, {1, 2, 4}, 2, 2, 8, fills_card},
    {stream, {16, 128, 512}, {1, 8, 2}, 2, 1, 16, fills_card},
    {stream, {16, 384, 128}, {1, 12, 1}, 2, 1, 16, fills_card},
    {stream, {16, 128, 256}, {1, 8, 1}, 2, 2, 16, fills_card},
    {stream, {16, 16, 1024}, {1, 1, 8}, 2, 2, 16, any_grid},
    {tiled, {64, 256, 128}, {1, 8, 1}, 4, 1, 64, fills_card},
    {tiled, {128, 256, 64}, {2, 4, 1}, 4, 1, any_m, fills_card},
    {tiled, {64, 32, 256}, {1, 1, 4}, 3, 1, any_m, any_grid},
};

inline constexpr WarpgroupTile quant_gemm_native[] = {
    {{16, 128, 128}, 2, 8, 16, fills_card},
    {{16, 128, 256}, 2, 5, 16, fills_card},
    {{16, 192, 128}, 3, 7, 16, fills_card},
    {{16, 256, 128}, 2, 6, 16, fills_card},
    {{16, 192, 256}, 3, 4, 16, fills_card},
    {{32, 192, 128}, 3, 6, 32, fills_card},
    {{64, 384, 128}, 3, 3, 64, fills_card},
    {{64, 256, 128}, 2, 4, 64, fills_card},
    {{64, 192, 128}, 3, 5, 64, fills_card},
    {{128, 256, 128}, 2, 3, any_m, fills_card},
    {{128, 128, 128}, 2, 4, any_m, fills_card},
};

}  // namespace anywarp::presets
