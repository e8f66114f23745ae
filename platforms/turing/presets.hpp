#pragma once

#include "platforms/attention_tile.hpp"
#include "platforms/gemm_tile.hpp"

namespace anywarp::presets {

// Derived from the limits and from counts; not timed on a Turing card. An SM has 64 KiB in all, and copies pass through
// registers, so there are two stages. K tiles stop at 256, where one warp still holds the row of bf16 that it rescales.
// Columns: loop, block {m, n, k}, warps {m, n, k}, stages, blocks an SM.
inline constexpr GemmTile quant_gemm[] = {
    // One MMA's width of tokens. 128 rows keep the tokens' re-reads under a tenth of the weights.
    {stream, {8, 128, 256}, {1, 8, 1}, 2, 2},
    // Twice the tokens need over twice the rows for the same share.
    {stream, {16, 320, 128}, {1, 10, 1}, 2, 1},
    // A narrow layer: the warps split K.
    {stream, {16, 32, 256}, {1, 2, 4}, 2, 2},
    // Up to 32 tokens, with two blocks an SM.
    {tiled, {32, 128, 64}, {1, 4, 1}, 2, 2},
    // A verification batch: every weight is dequantised once.
    {tiled, {64, 256, 64}, {1, 8, 1}, 2, 1},
    // bf16 needs a second accumulator for each K tile, which leaves registers for 64 x 32 a warp.
    {tiled, {128, 128, 64}, {2, 4, 1}, 2, 1},
};

// Columns as above. Each K tile has a second accumulator, which is scaled into the first.
inline constexpr GemmTile fp8_gemm[] = {
    // Decoding: each warp takes one block of scales.
    {stream, {8, 32, 512}, {1, 2, 4}, 2, 1},
    // 64 x 32 a warp, and half a block of scales a tile to spare the registers that copies pass through.
    {tiled, {128, 128, 64}, {2, 4, 1}, 2, 1},
    // The middle sizes, with two blocks an SM.
    {tiled, {64, 64, 64}, {2, 2, 1}, 2, 2},
    // Up to 32 tokens: the warps split K.
    {tiled, {32, 32, 256}, {1, 1, 4}, 2, 1},
};

// Columns: rows, keys, warps, least and most head size, blocks an SM, largest rows, grid.
inline constexpr AttentionTile attention[] = {
    // Decoding, in which three warps only copy.
    {16, 32, 4, 64, 128, 2, 16, any_grid, /*columns=*/128, /*query_registers=*/16},
    // Heads of 256 or more, within 48 KiB. Fewer threads would hold so much of a copy that they spill.
    {16, 32, 8, 256, 576, 1, 16, any_grid, /*columns=*/128, /*query_registers=*/16},
    // One MMA's height a warp leaves registers for the queries and 32 keys.
    {128, 32, 8, 64, 128, 1, any_m, fills_card},
    // Whatever is too small to fill the card with that. With fewer threads to copy, it has no registers for the
    // queries.
    {64, 32, 4, 64, 128, 2, any_m, any_grid, /*columns=*/0, /*query_registers=*/16},
};

// Columns as for quant_gemm.
inline constexpr GemmTile linear[] = {
    // Decoding: the warps split K.
    {tiled, {8, 32, 128}, {1, 1, 4}, 2, 3},
    {tiled, {16, 32, 128}, {1, 1, 4}, 2, 2},
    // bf16 needs a second accumulator for each K tile, which leaves registers for 32 x 64 a warp.
    {tiled, {128, 128, 32}, {4, 2, 1}, 2, 1},
    // The middle sizes: the same warps, half as many, and two blocks an SM.
    {tiled, {64, 128, 32}, {2, 2, 1}, 2, 2},
    // Whatever is too small to fill the card with that. With fewer threads to copy, it has no registers for the
    // queries.
    {tiled, {32, 64, 64}, {1, 2, 2}, 2, 2},
};

// 4-bit, fp8 and group-scaled weights. Columns as for quant_gemm.
inline constexpr GemmTile quant_gemm_grouped[] = {
    // Decoding: the warps split K.
    {tiled, {8, 32, 256}, {1, 1, 8}, 2, 2},
    // 64 x 32 a warp, as for int8.
    {tiled, {128, 128, 64}, {2, 4, 1}, 2, 1},
    // The middle sizes: each weight is dequantised once.
    {tiled, {64, 128, 64}, {1, 4, 1}, 2, 1},
    {tiled, {32, 128, 64}, {1, 4, 1}, 2, 2},
    // Up to 16 tokens, and narrow layers past that.
    {tiled, {16, 32, 256}, {1, 1, 8}, 2, 1},
};

// The T4's datasheet, with estimated times.
// Columns: memory, MMA, lanes, latency, launch.
inline constexpr GemmRates gemm_rates{300, 1620, 200, 450, 3000};

}  // namespace anywarp::presets
