#pragma once

#include "platforms/attention_tile.hpp"
#include "platforms/gemm_tile.hpp"

namespace anywarp::presets {

// Derived from the limits and from counts; not timed on a Radeon. An SM here is a WGP, whose 128 KiB of LDS hold two
// blocks of any size. Copies pass through registers, so there are two stages. WMMA is 16 tokens wide, so no tile is
// narrower. Columns: loop, block {m, n, k}, warps {m, n, k}, stages, blocks an SM.
inline constexpr GemmTile quant_gemm[] = {
    // 384 rows keep the tokens' re-reads under a tenth of the weights. A wave takes whole lines of 128 bytes.
    {stream, {16, 384, 128}, {1, 12, 1}, 2, 1},
    // A narrow layer: the waves split K.
    {stream, {16, 32, 512}, {1, 2, 4}, 2, 2},
    // Up to 32 tokens, and narrow layers past that.
    {tiled, {32, 64, 128}, {1, 4, 1}, 2, 2},
    // A verification batch: every weight is dequantised once.
    {tiled, {64, 256, 64}, {1, 8, 1}, 2, 1},
    // 64 x 32 a wave spreads each dequantisation over four WMMAs.
    {tiled, {128, 128, 64}, {2, 4, 1}, 2, 2},
};

// Columns as above. Each K tile has a second accumulator, which is scaled into the first.
inline constexpr GemmTile fp8_gemm[] = {
    // Decoding: each wave takes one block of scales.
    {stream, {16, 32, 512}, {1, 2, 4}, 2, 2},
    // Two accumulators leave registers for 32 x 32 a wave.
    {tiled, {128, 128, 64}, {4, 4, 1}, 2, 1},
    // The middle sizes.
    {tiled, {64, 64, 64}, {2, 2, 1}, 2, 2},
    // Up to 32 tokens: the waves split K.
    {tiled, {32, 32, 256}, {1, 2, 2}, 2, 2},
};

// Columns: rows, keys, warps, least and most head size, blocks an SM, largest rows, grid.
inline constexpr AttentionTile attention[] = {
    // Decoding: two waves share out the keys, and six more only copy. Also heads of 256 or more, within 48 KiB. A lane
    // holds half a row of the accumulator, so those take it 128 columns at a time.
    {16, 32, 8, 64, 576, 2, 16, any_grid, /*columns=*/128, /*query_registers=*/16},
    // One WMMA's height a wave leaves registers for 16 keys. Past heads of 64, the waves' merge outgrows the LDS.
    {128, 32, 16, 64, 128, 1, any_m, fills_card, /*columns=*/0, /*query_registers=*/16},
    // Whatever is too small to fill the card with that. Two waves share out the keys of each row.
    {64, 32, 8, 64, 128, 2, any_m, any_grid, /*columns=*/0, /*query_registers=*/16},
};

// Columns as for quant_gemm.
inline constexpr GemmTile linear[] = {
    // Decoding: the waves split K.
    {tiled, {16, 32, 256}, {1, 1, 8}, 2, 2},
    // Up to 32 tokens, and narrow layers past that.
    {tiled, {32, 64, 64}, {1, 2, 2}, 2, 4},
    // 64 x 32 a wave: beside 64 x 64, the swapped operands would spill.
    {tiled, {128, 128, 32}, {2, 4, 1}, 2, 2},
    // Whatever is too small to fill the card with that.
    {tiled, {64, 64, 64}, {2, 2, 1}, 2, 3},
};

// 4-bit, fp8 and group-scaled weights. Columns as for quant_gemm.
inline constexpr GemmTile quant_gemm_grouped[] = {
    // Decoding: the waves split K.
    {tiled, {16, 32, 256}, {1, 1, 8}, 2, 2},
    // Decoding on a wide layer: more rows share each load of the tokens.
    {tiled, {16, 64, 128}, {1, 4, 1}, 2, 3},
    // The middle sizes: each weight is dequantised once.
    {tiled, {32, 128, 64}, {1, 4, 1}, 2, 3},
    {tiled, {64, 128, 64}, {1, 8, 1}, 2, 2},
    // 64 x 32 a wave, as for int8.
    {tiled, {128, 128, 64}, {2, 4, 1}, 2, 2},
};

// The RX 7900 XTX's datasheet, with estimated times.
// Columns: memory, MMA, lanes, latency, launch.
inline constexpr GemmRates gemm_rates{900, 2560, 320, 600, 3000};

}  // namespace anywarp::presets
