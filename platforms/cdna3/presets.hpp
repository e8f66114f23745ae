#pragma once

#include "platforms/attention_tile.hpp"
#include "platforms/gemm_tile.hpp"

namespace anywarp::presets {

// Derived from the limits and from counts; not timed on an MI300X. It has 304 compute units to fill, so its blocks
// take fewer rows than cdna2's.
// Copies pass through registers, so large tiles have one stage of LDS, which leaves room for a second block. Two waves
// a SIMD also keep the accumulators out of the AGPRs, which other instructions cannot read in place.
// Columns: loop, block {m, n, k}, warps {m, n, k}, stages, blocks an SM.
inline constexpr GemmTile quant_gemm[] = {
    // 288 rows keep the tokens' re-reads under a tenth of the weights, and give a large head three blocks a unit.
    {stream, {16, 288, 128}, {1, 6, 1}, 2, 2},
    // A narrow layer: one MFMA's height of rows, the fewest that a block can take, and the waves split K.
    {stream, {16, 16, 512}, {1, 1, 4}, 2, 2},
    // Up to 32 tokens, with half the MFMAs of the next.
    {stream, {32, 128, 128}, {1, 4, 1}, 2, 2},
    // A verification batch: every weight is widened once, and skips the LDS.
    {stream, {64, 128, 128}, {1, 4, 1}, 2, 2},
    // 128 x 64 a wave: each dequantisation serves eight MFMAs, and each read of the tokens four.
    {tiled, {128, 256, 64}, {1, 4, 1}, 1, 2},
    // Whatever is too small to fill the card with those.
    {tiled, {64, 16, 128}, {2, 1, 2}, 2, 1},
};

// Columns as above. Each K tile has a second accumulator, which is scaled into the first.
inline constexpr GemmTile fp8_gemm[] = {
    // Decoding, and any narrow layer: the smallest tile that MFMA has makes the most blocks.
    {stream, {16, 16, 512}, {1, 1, 4}, 2, 2},
    // For what the native kernel declines. Half a block of K leaves room for the scales, and for two blocks.
    {tiled, {128, 128, 64}, {2, 2, 1}, 1, 2},
    // A batch on a wide layer: the weights skip the LDS.
    {stream, {64, 64, 128}, {1, 4, 1}, 2, 2},
    // 2112 rows at M = 64 still make 264 blocks for 304 compute units.
    {stream, {32, 16, 512}, {1, 1, 4}, 2, 1},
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
    {tiled, {16, 16, 256}, {1, 1, 4}, 2, 2},
    // Decoding on a wide layer: more rows share each load of the tokens, and two blocks fit the LDS.
    {tiled, {16, 64, 128}, {1, 4, 1}, 2, 2},
    // The middle sizes: each weight is dequantised once.
    {tiled, {32, 128, 64}, {1, 4, 1}, 1, 3},
    {tiled, {64, 128, 64}, {1, 4, 1}, 1, 2},
    // 128 x 32 a wave spreads each dequantisation over eight MFMAs.
    {tiled, {128, 128, 64}, {1, 4, 1}, 1, 2},
};

// The MI300X's datasheet, with estimated times.
// Columns: memory, MMA, lanes, latency, launch, L2 caches.
inline constexpr GemmRates gemm_rates{4500, 4300, 134, 600, 3000, 8};

}  // namespace anywarp::presets
