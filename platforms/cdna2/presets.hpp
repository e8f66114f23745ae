#pragma once

#include "platforms/attention_tile.hpp"
#include "platforms/gemm_tile.hpp"

namespace anywarp::presets {

// Derived from the limits and from counts; not timed on an MI250X. MFMA is 16 tokens wide, so no tile is narrower.
// Copies pass through registers, so large tiles have one stage of LDS, which leaves room for a second block. Two waves
// a SIMD also keep the accumulators out of the AGPRs, which other instructions cannot read in place.
// Columns: loop, block {m, n, k}, warps {m, n, k}, stages, blocks an SM.
inline constexpr GemmTile quant_gemm[] = {
    // 384 rows keep the tokens' re-reads under a tenth of the weights; eight waves load the four SIMDs evenly.
    {stream, {16, 384, 128}, {1, 8, 1}, 2, 1},
    // A narrow layer: the waves split K, so that 4096 rows still make 128 blocks for 110 compute units.
    {stream, {16, 32, 512}, {1, 2, 4}, 2, 2},
    // Up to 32 tokens, with half the MFMAs of the next.
    {stream, {32, 128, 128}, {1, 4, 1}, 2, 2},
    // A verification batch: every weight is widened once, and skips the LDS.
    {stream, {64, 256, 128}, {1, 8, 1}, 2, 1},
    // 128 x 64 a wave: each dequantisation serves eight MFMAs, and each read of the tokens four.
    {tiled, {128, 256, 64}, {1, 4, 1}, 1, 2},
    // Whatever is too small to fill the card with those.
    {tiled, {64, 32, 128}, {1, 2, 2}, 2, 1},
};

// Columns as above. Each K tile has a second accumulator, which is scaled into the first.
inline constexpr GemmTile fp8_gemm[] = {
    // Decoding: each wave takes one block of scales.
    {stream, {16, 32, 512}, {1, 2, 4}, 2, 1},
    // Two blocks fit the LDS. 64 x 64 a wave spreads each conversion over four MFMAs.
    {tiled, {128, 128, 64}, {2, 2, 1}, 1, 2},
    // The middle sizes: the waves split K, so that each still has 64 x 64.
    {tiled, {64, 128, 128}, {1, 2, 2}, 1, 2},
    // 2112 rows at M = 64 still make 132 blocks for 110 compute units.
    {tiled, {32, 32, 256}, {1, 1, 4}, 2, 1},
};

// Columns: rows, keys, warps, least and most head size, blocks a multiprocessor, largest rows, grid.
inline constexpr AttentionTile attention[] = {
    // Decoding: three blocks fit the LDS, and keep 24 KiB of loads in flight. The second wave only copies. Only this
    // one takes heads of 256 within 48 KiB, or wider ones.
    {16, 32, 2, 64, 576, 3, 16, any_grid},
    // The queries stay in registers, and each operand from the LDS serves two products.
    {128, 64, 4, 64, 128, 1, any_m, fills_card},
    // Whatever is too small to fill the card with that, and heads of 256.
    {64, 32, 4, 64, 256, 2, any_m, any_grid},
};

// Columns as for quant_gemm.
inline constexpr GemmTile linear[] = {
    // Decoding: the waves split K.
    {tiled, {16, 32, 256}, {1, 1, 4}, 2, 1},
    // Decoding on a wide layer: three blocks fit the LDS, and keep more loads in flight.
    {tiled, {16, 64, 64}, {1, 2, 2}, 2, 3},
    // Up to 32 tokens. Two blocks fit the LDS.
    {tiled, {32, 64, 64}, {1, 2, 2}, 2, 2},
    // HipKittens' tile: all 64 KiB of LDS, and 128 x 64 a wave.
    {tiled, {256, 256, 64}, {2, 4, 1}, 1, 1},
    // Two blocks take turns at the MFMAs. The experts use it too.
    {tiled, {128, 128, 64}, {2, 2, 1}, 1, 2},
    // Whatever is too small to fill the card with those.
    {tiled, {64, 64, 64}, {2, 2, 1}, 1, 4},
};

// 4-bit, fp8 and group-scaled weights. Columns as for quant_gemm.
inline constexpr GemmTile quant_gemm_grouped[] = {
    // Decoding: the waves split K, so that 4096 rows still fill the card.
    {tiled, {16, 32, 256}, {1, 1, 4}, 2, 2},
    // Decoding on a wide layer: more rows share each load of the tokens, and two blocks fit the LDS.
    {tiled, {16, 64, 128}, {1, 4, 1}, 2, 2},
    // The middle sizes: each weight is dequantised once.
    {tiled, {32, 128, 64}, {1, 4, 1}, 1, 3},
    {tiled, {64, 128, 64}, {1, 4, 1}, 1, 2},
    // 128 x 32 a wave spreads each dequantisation over eight MFMAs.
    {tiled, {128, 128, 64}, {1, 4, 1}, 1, 2},
};

// One die of the MI250X's datasheet, with estimated times.
// Columns: memory, MMA, lanes, latency, launch.
inline constexpr GemmRates gemm_rates{1400, 1740, 109, 600, 3000};

}  // namespace anywarp::presets
