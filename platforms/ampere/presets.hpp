#pragma once

#include "platforms/attention_tile.hpp"
#include "platforms/gemm_tile.hpp"

namespace anywarp::presets {

// Derived from the limits and from counts; not timed on an Ampere card. All fit the 99 KiB of sm_86 and sm_89.
// Columns: loop, block {m, n, k}, warps {m, n, k}, stages, blocks an SM.
inline constexpr GemmTile quant_gemm[] = {
    // One instruction's width of tokens. 128 rows keep the tokens' re-reads under a tenth of the weights.
    {stream, {8, 128, 256}, {1, 8, 1}, 2, 2},
    // Twice the tokens need over twice the rows for the same share.
    {stream, {16, 320, 128}, {1, 10, 1}, 2, 1},
    // A narrow layer: the warps split K, so that 4096 rows still make 256 blocks.
    {stream, {16, 16, 1024}, {1, 1, 8}, 2, 1},
    // Up to 32 tokens: the warps split K, so that narrow layers need few parts.
    {tiled, {32, 64, 128}, {1, 2, 2}, 3, 3},
    // A verification batch: every weight is widened once.
    {tiled, {64, 256, 64}, {1, 8, 1}, 4, 1},
    // 64 x 48 a warp, since 64 x 64 spills. Three stages take 84 KiB.
    {tiled, {128, 192, 64}, {2, 4, 1}, 3, 1},
    // The middle sizes: two blocks an SM, and tiles small enough to even out the waves.
    {tiled, {64, 128, 64}, {1, 4, 1}, 3, 2},
    // Whatever is too small to fill the card with those.
    {tiled, {64, 32, 256}, {1, 1, 4}, 2, 1},
};

// Columns as above. Each K tile has a second accumulator, which is scaled into the first.
inline constexpr GemmTile fp8_gemm[] = {
    // Decoding: each warp takes one block of scales.
    {stream, {8, 32, 512}, {1, 2, 4}, 2, 2},
    // 64 x 32 a warp is as much as two sets of sums leave room for. Three stages fit in 99 KiB.
    {tiled, {128, 128, 128}, {2, 4, 1}, 3, 1},
    // The middle sizes, with two blocks an SM on an A100.
    {tiled, {64, 128, 128}, {2, 2, 1}, 3, 2},
    // 2112 rows at M = 64 still make 132 blocks.
    {tiled, {32, 32, 512}, {1, 1, 4}, 2, 1},
};

// Columns: rows, keys, warps, least and most head size, blocks a multiprocessor, largest rows, grid.
inline constexpr AttentionTile attention[] = {
    // Decoding: the warps share out the keys.
    {16, 64, 2, 64, 128, 4, 16, any_grid},
    // Decoding with heads of 256 or more, and any problem with those under a limit of 48 KiB.
    {16, 32, 2, 256, 576, 1, 16, any_grid},
    // 32 rows a warp halve the reads of shared memory for each product. Beside them, 64 keys would spill.
    {128, 32, 4, 64, 128, 2, any_m, fills_card},
    // Whatever is too small to fill the card with that. Heads of 256 take 98 KiB.
    {64, 64, 4, 64, 576, 2, any_m, any_grid},
};

// Columns as for quant_gemm.
inline constexpr GemmTile linear[] = {
    // Decoding: the warps split K, and the ring keeps the weights' loads in flight.
    {tiled, {8, 32, 256}, {1, 1, 4}, 3, 2},
    {tiled, {16, 32, 256}, {1, 1, 4}, 3, 2},
    // Up to 32 tokens, and narrow layers past that.
    {tiled, {32, 64, 128}, {1, 2, 2}, 3, 2},
    // 64 x 64 a warp.
    {tiled, {128, 256, 32}, {2, 4, 1}, 4, 1},
    // Two blocks a multiprocessor, so that one's stores overlap the other's products.
    {tiled, {128, 64, 64}, {2, 2, 1}, 3, 2},
    // Whatever is too small to fill the card with those.
    {tiled, {64, 32, 128}, {2, 1, 2}, 3, 2},
};

// 4-bit, fp8 and group-scaled weights. Columns as for quant_gemm.
inline constexpr GemmTile quant_gemm_grouped[] = {
    // Decoding: the warps split K, so that 4096 rows still make 128 blocks.
    {tiled, {8, 32, 512}, {1, 1, 8}, 3, 2},
    // Each weight is dequantised once, by the warp that takes its row for all the tile's tokens. The K tiles are the
    // deepest that leave 8-bit weights room for two blocks on an A100.
    {tiled, {32, 128, 128}, {1, 4, 1}, 2, 2},
    {tiled, {64, 128, 128}, {1, 4, 1}, 2, 2},
    {tiled, {128, 128, 64}, {1, 4, 1}, 3, 2},
    // Narrow layers, whose few blocks need more warps each.
    {tiled, {128, 128, 64}, {2, 4, 1}, 3, 1},
    {tiled, {16, 32, 256}, {1, 1, 8}, 3, 2},
};

// The A100's datasheet, with estimated times. With no PDL, a second launch costs more than on Hopper.
// Columns: memory, MMA, lanes, latency, launch.
inline constexpr GemmRates gemm_rates{1500, 2890, 180, 500, 3000};

}  // namespace anywarp::presets
