#pragma once

#include "platforms/attention_tile.hpp"
#include "platforms/gemm_tile.hpp"

namespace anywarp::presets {

// Blocks have 256 threads at either lane count.
inline constexpr int warps = 256 / ANYWARP_LANES;

// Derived from the reported limits and from counts; not timed on a BI-V100. With FMAs a padded token costs as much as
// a real one, so there are more widths than elsewhere. 16 multiprocessors are easy to fill, so no warps split K.
// Columns: loop, block {m, n, k}, warps {m, n, k}, stages, blocks an SM.
inline constexpr GemmTile quant_gemm[] = {
    // One token. Each lane keeps 64 bytes of weights in flight.
    {stream, {1, 64, 256}, {1, warps, 1}, 2, 2},
    // Four rows a lane share each widened token.
    {stream, {5, 128, 128}, {1, warps, 1}, 2, 1},
    // 320 rows keep the tokens' re-reads under a tenth of the weights.
    {tiled, {16, 320, 64}, {1, warps, 1}, 2, 1},
    // A verification batch, 8 x 4 sums a lane. The first has half the barriers, for a card that reports 64 KiB.
    {tiled, {64, 128, 128}, {1, warps, 1}, 2, 1},
    {tiled, {64, 128, 64}, {1, warps, 1}, 2, 1},
    // Exactly 48 KiB. 16 x 4 sums a lane need fewer registers for widened weights than 8 x 8.
    {tiled, {128, 128, 64}, {1, warps, 1}, 2, 1},
};

// Columns as above.
inline constexpr GemmTile fp8_gemm[] = {
    // Decoding: four tokens share each widened weight.
    {stream, {4, 64, 128}, {1, warps, 1}, 2, 1},
    // Up to 32 tokens, in one tile or two.
    {tiled, {16, 128, 64}, {1, warps, 1}, 2, 1},
    // A batch, 8 x 4 sums a lane.
    {tiled, {64, 128, 64}, {1, warps, 1}, 2, 1},
    // 16 x 4 accumulators a lane, since 8 x 8 spill; half a block of scales a tile keeps it within 48 KiB.
    {tiled, {128, 128, 64}, {1, warps, 1}, 2, 1},
};

// Columns: rows, keys, warps, least and most head size, blocks a multiprocessor, largest rows, grid.
inline constexpr AttentionTile attention[] = {
    // Decoding: a padded row costs as much as a real one, so the warps share out the keys.
    {8, 64, warps, 64, 128, 1, 8, any_grid},
    // The tallest tile that fits 48 KiB: each widened key or value serves three rows a lane.
    {96, 32, warps, 64, 128, 1, any_m, fills_card},
    // Whatever is too small to fill the card with that, and heads of 256 or more within 48 KiB.
    {32, 16, warps, 64, 576, 1, any_m, any_grid},
};

// Columns as for quant_gemm.
inline constexpr GemmTile linear[] = {
    // Decoding: one atom of tokens, and the warps split K.
    {tiled, {8, 64, 128}, {1, 2, warps / 2}, 2, 1},
    // 8 x 8 sums a lane, within 48 KiB.
    {tiled, {128, 128, 32}, {2, warps / 2, 1}, 2, 1},
    // Whatever is too small to fill the card with that.
    {tiled, {32, 64, 64}, {2, warps / 2, 1}, 2, 1},
};

// 4-bit, fp8 and group-scaled weights. Columns as for quant_gemm.
inline constexpr GemmTile quant_gemm_grouped[] = {
    // Decoding: one atom of tokens.
    {tiled, {8, 64, 128}, {1, warps, 1}, 2, 1},
    // Up to 32 tokens.
    {tiled, {32, 128, 64}, {1, warps, 1}, 2, 1},
    // 8 x 4 accumulators a lane, within 48 KiB.
    {tiled, {64, 128, 64}, {1, warps, 1}, 2, 1},
};

// As reported; MMAs are FMAs here. It has no graphs, so a launch costs more.
// Columns: memory, MMA, lanes, latency, launch.
inline constexpr GemmRates gemm_rates{600, 790, 394, 600, 6000};

}  // namespace anywarp::presets
