#pragma once

#include "platforms/attention_tile.hpp"
#include "platforms/gemm_tile.hpp"

namespace anywarp::presets {

// Derived from the limits and from counts; not timed on an MI50. With no matrix unit a padded token costs as much as a
// real one. Blocks have four waves, one for each SIMD, and a second block halves their 256 registers.
// Columns: loop, block {m, n, k}, warps {m, n, k}, stages, blocks an SM.
inline constexpr GemmTile quant_gemm[] = {
    // One token. Each lane keeps 64 bytes of weights in flight.
    {stream, {1, 64, 256}, {1, 4, 1}, 2, 2},
    // Four rows a lane share each token.
    {stream, {5, 128, 128}, {1, 4, 1}, 2, 1},
    // 320 rows keep the tokens' re-reads under a tenth of the weights.
    {tiled, {16, 320, 64}, {1, 4, 1}, 2, 1},
    // A verification batch, 8 x 4 sums a lane.
    {tiled, {64, 128, 64}, {1, 4, 1}, 2, 1},
    // 16 x 4 sums a lane need fewer registers for dequantised weights than 8 x 8.
    {tiled, {128, 128, 64}, {1, 4, 1}, 2, 1},
};

// Columns as above. Each K tile has a second accumulator, which is scaled into the first.
inline constexpr GemmTile fp8_gemm[] = {
    // Decoding: four tokens share each converted weight.
    {stream, {4, 64, 128}, {1, 4, 1}, 2, 1},
    // Up to 32 tokens, in one tile or two.
    {tiled, {16, 64, 128}, {1, 4, 1}, 2, 2},
    // Two accumulators leave registers for 8 x 4 sums a lane.
    {tiled, {64, 128, 64}, {1, 4, 1}, 2, 1},
};

// Columns: rows, keys, warps, least and most head size, blocks an SM, largest rows, grid.
inline constexpr AttentionTile attention[] = {
    // Decoding: a padded row costs as much as a real one, so the waves share out the keys.
    {8, 32, 4, 64, 128, 1, 8, any_grid},
    // Each key or value from the LDS serves two rows a lane; three would spill.
    {64, 32, 4, 64, 128, 1, any_m, fills_card},
    // Whatever is too small to fill the card with that.
    {32, 32, 4, 64, 128, 1, any_m, any_grid},
    // Heads of 256 or more, within 48 KiB.
    {32, 16, 4, 256, 576, 1, any_m, any_grid},
};

// Columns as for quant_gemm.
inline constexpr GemmTile linear[] = {
    // Decoding: one atom of tokens, and the waves split K.
    {tiled, {8, 32, 128}, {1, 2, 2}, 2, 2},
    // 8 x 8 sums a lane.
    {tiled, {128, 128, 32}, {2, 2, 1}, 2, 1},
    // Whatever is too small to fill the card with that.
    {tiled, {32, 64, 64}, {2, 2, 1}, 2, 2},
};

// 4-bit, fp8 and group-scaled weights. Columns as for quant_gemm.
inline constexpr GemmTile quant_gemm_grouped[] = {
    // Decoding: one atom of tokens.
    {tiled, {8, 64, 128}, {1, 4, 1}, 2, 2},
    // Up to 32 tokens.
    {tiled, {32, 128, 64}, {1, 4, 1}, 2, 1},
    // 8 x 4 accumulators a lane.
    {tiled, {64, 128, 64}, {1, 4, 1}, 2, 1},
};

// The MI50's datasheet, with estimated times.
// Columns: memory, MMA, lanes, latency, launch.
inline constexpr GemmRates gemm_rates{900, 440, 110, 600, 3000};

}  // namespace anywarp::presets
