#pragma once

#include "platforms/attention_tile.hpp"
#include "platforms/gemm_tile.hpp"
#include "platforms/hopper/warpgroup_tile.hpp"

namespace anywarp::presets {

// All are chosen by timing on an H100.

// Columns: loop, block {m, n, k}, warps {m, n, k}, stages, blocks an SM.
inline constexpr GemmTile quant_gemm[] = {
    // Half a KiB of each row at a time suits the memory: 2% faster on a head than 128 or 256 bytes.
    {stream, {8, 64, 512}, {1, 4, 2}, 2, 2},
    // Two blocks a multiprocessor beat one of 384 rows by 4%, though they re-read the tokens more.
    {stream, {16, 128, 256}, {1, 8, 1}, 2, 2},
    // A narrow layer: the warps split K, so that 4096 rows still make 256 blocks.
    {stream, {16, 16, 1024}, {1, 1, 8}, 2, 2},
    // Up to 32 tokens: the warps split K, so that narrow layers need few parts.
    {tiled, {32, 64, 256}, {1, 2, 4}, 3, 2},
    // A verification batch: every weight is widened once.
    {tiled, {64, 256, 128}, {1, 8, 1}, 4, 1},
    // 128 x 32 a warp converts each weight once for 128 tokens.
    {tiled, {128, 256, 64}, {1, 8, 1}, 4, 1},
    // The same warps as two blocks, whose copies and stores overlap each other's MMAs: 4% faster at M = 2048.
    {tiled, {128, 128, 64}, {1, 4, 1}, 4, 2},
    // The middle sizes: two blocks an SM, and tiles small enough to even out the waves.
    {tiled, {96, 128, 128}, {1, 4, 1}, 2, 2},
    {tiled, {64, 128, 128}, {1, 4, 1}, 3, 2},
    // Whatever is too small to fill the card with those.
    {tiled, {64, 32, 256}, {1, 1, 4}, 3, 1},
};

// Columns as above.
inline constexpr GemmTile fp8_gemm[] = {
    // Decoding: each warp takes one block of scales.
    {stream, {16, 32, 512}, {1, 2, 4}, 2, 2},
    // 64 x 32 a warp is as much as two accumulators leave room for.
    {tiled, {64, 128, 128}, {1, 4, 1}, 3, 2},
    {tiled, {128, 128, 128}, {2, 4, 1}, 3, 1},
    // 64 x 64 has one, which it rescales: 15% faster at M = 2048.
    {tiled, {128, 128, 128}, {2, 2, 1}, 3, 2},
    // The middle sizes: the warps split K, so that fewer parts are needed.
    {tiled, {64, 64, 256}, {1, 2, 2}, 3, 2},
    {tiled, {32, 64, 256}, {1, 2, 2}, 3, 2},
    // Whatever is too small to fill the card with that.
    {tiled, {64, 32, 512}, {2, 1, 4}, 3, 1},
};

// Columns: rows, keys, warps, least and most head size, blocks a multiprocessor, largest rows, grid.
inline constexpr AttentionTile attention[] = {
    // Decoding: the warps share out the keys, and two blocks keep 64 KiB of loads in flight.
    {16, 128, 4, 64, 128, 2, 16, any_grid},
    // Decoding with heads of 256. A few long sequences have too few splits to fill the card with smaller blocks.
    {16, 64, 4, 256, 256, 1, 16, any_grid},
    // Decoding with wider heads, and any problem with heads of 256 under a limit of 48 KiB.
    {16, 32, 2, 256, 576, 1, 16, any_grid},
    // 32 rows a warp halve the reads of shared memory for each product.
    {128, 64, 4, 64, 128, 2, any_m, fills_card},
    // Whatever is too small to fill the card with that. It fits 48 KiB up to a head size of 128.
    {64, 64, 4, 64, 576, 2, any_m, any_grid},
};

// Columns as for quant_gemm.
inline constexpr GemmTile linear[] = {
    // Decoding: the warps split K, and the ring keeps the weights' loads in flight.
    {tiled, {8, 32, 256}, {1, 1, 4}, 4, 2},
    {tiled, {16, 32, 256}, {1, 1, 4}, 4, 2},
    // Up to 32 tokens, and narrow layers past that.
    {tiled, {32, 64, 128}, {1, 2, 2}, 4, 2},
    // 64 x 64 a warp. Two blocks a multiprocessor, so that one's copies and stores overlap the other's products: 10%
    // faster than one of twice the size.
    {tiled, {128, 128, 64}, {2, 2, 1}, 3, 2},
    // Narrower tiles even out the waves.
    {tiled, {128, 96, 64}, {2, 2, 1}, 3, 2},
    {tiled, {128, 64, 64}, {2, 2, 1}, 4, 2},
    // Whatever is too small to fill the card with those.
    {tiled, {64, 32, 128}, {2, 1, 2}, 4, 2},
};

// Columns as for attention, where the warps are the consumers'.
inline constexpr AttentionTile attention_native[] = {
    // Two consumers, which take turns at the matrix unit.
    {128, 128, 8, 64, 128, 1, any_m, fills_card},
    // Decoding, and whatever is too small to fill the card with that.
    {64, 128, 4, 64, 128, 1, any_m, any_grid},
    // Heads of 256, whose queries stay in shared memory. Two stages of 80 keys are all that fit beside them.
    {128, 80, 8, 256, 256, 1, any_m, any_grid},
    // MLA: the consumers share their rows, and accumulate half of the columns each. Four stages of 32 keys fit.
    {64, 32, 8, 576, 576, 1, any_m, any_grid},
};

// Each keeps 96 to 192 KiB of loads in flight on an SM. The fewer bytes a group of keys has, the more warps that takes.
// Columns: head size, fp8, warps, stages, blocks an SM.
inline constexpr DecodeTile decode_native[] = {
    {64, false, 4, 3, 3}, {128, false, 4, 3, 2}, {256, false, 4, 3, 1},
    {64, true, 4, 4, 4},  {128, true, 4, 3, 3},  {256, true, 4, 3, 2},
};

// Columns: rows, stages, blocks a multiprocessor, grid.
inline constexpr EncoderTile encoder_native[] = {
    // Two consumers halve the reads of keys.
    {128, 4, 2, fills_card},
    // A longer ring beats a third block.
    {64, 4, 2, any_grid},
};

// 4-bit, fp8 and group-scaled weights. Columns as for quant_gemm.
inline constexpr GemmTile quant_gemm_grouped[] = {
    // Decoding: the warps split K, so that 4096 rows still make 128 blocks.
    {tiled, {8, 32, 512}, {1, 1, 8}, 3, 2},
    {tiled, {16, 64, 256}, {1, 2, 2}, 3, 3},
    // Up to 64 tokens, and narrow layers past that: fewer parts than the next need.
    {tiled, {32, 64, 256}, {1, 2, 2}, 2, 3},
    {tiled, {64, 64, 256}, {1, 2, 2}, 2, 2},
    {tiled, {64, 96, 128}, {1, 2, 2}, 3, 2},
    // Each weight is dequantised once, by the warp that takes its row for all the tile's tokens. The more tokens, the
    // faster, and the choice evens out the waves. Two blocks an SM are 4% faster than one of twice the rows.
    {tiled, {32, 128, 128}, {1, 4, 1}, 3, 3},
    {tiled, {64, 128, 128}, {1, 4, 1}, 2, 3},
    {tiled, {96, 128, 128}, {1, 4, 1}, 2, 2},
    {tiled, {128, 128, 128}, {1, 4, 1}, 2, 2},
    // Narrow layers, whose few blocks need more warps each.
    {tiled, {128, 128, 64}, {2, 4, 1}, 3, 1},
    {tiled, {16, 32, 256}, {1, 1, 8}, 3, 2},
};

// Fitted on an H100.
// Columns: memory, MMA, lanes, latency, launch.
inline constexpr GemmRates gemm_rates{3300, 7700, 243, 425, 1850};

}  // namespace anywarp::presets
