#pragma once

// The native GEMM's presets. The one with the least estimated time is the default, and its split of K is chosen
// likewise.

#include "backends/numeric.hpp"

namespace anywarp {

/// A block's tile is `tokens` by `parts` x `width` rows of the weights.
struct WarpgroupGemm {
  enum class Loop { half, swapped_half, block_fp8, swapped_fp8, dequantising };
  /// `paired`: two blocks of a cluster share their weights, through multicast. `fused`: it takes any epilogue,
  /// where block fp8's quickest presets store their accumulators as they are.
  enum Options { plain = 0, paired = 1, fused = 2 };

  Loop loop;
  int tokens;
  int width;  // Of one MMA.
  int parts;  // A consumer each where the operands are swapped. Otherwise they take turns in each consumer.
  int options;
  int step_ns;  // For 128 of K, fitted to timings.

  AW_SHARED_CODE constexpr bool is(Options option) const { return (options & option) != 0; }
  AW_SHARED_CODE constexpr bool is_block_fp8() const { return loop == Loop::block_fp8 || loop == Loop::swapped_fp8; }
  /// Whether the weights are the MMAs' A operand.
  AW_SHARED_CODE constexpr bool is_swapped() const { return loop != Loop::half && loop != Loop::block_fp8; }
  AW_SHARED_CODE constexpr int consumers() const { return is_swapped() ? parts : tokens / 64; }
};

namespace presets {
namespace native_gemm {

inline constexpr auto half = WarpgroupGemm::Loop::half, swapped_half = WarpgroupGemm::Loop::swapped_half,
                      fp8 = WarpgroupGemm::Loop::block_fp8, swapped_fp8 = WarpgroupGemm::Loop::swapped_fp8,
                      dequantising = WarpgroupGemm::Loop::dequantising;
inline constexpr int plain = WarpgroupGemm::plain, paired = WarpgroupGemm::paired, fused = WarpgroupGemm::fused;

// Columns: loop, tokens, width, parts, options, nanoseconds a step.
inline constexpr WarpgroupGemm linear[] = {
    // Large products. Within one wave, multicast costs more than it saves.
    {half, 128, 256, 1, paired | fused, 1110},
    // Groups of rows, which would leave pairs half empty.
    {half, 128, 256, 1, fused, 1160},
    // Widths that fill the card in one wave.
    {half, 128, 192, 1, fused, 845},
    {half, 128, 144, 1, fused, 645},
    {half, 128, 128, 1, fused, 565},
    {half, 128, 96, 1, fused, 415},
    {half, 128, 64, 1, fused, 325},
    // Few tokens, or a narrow layer.
    {half, 64, 128, 1, fused, 325},
    {half, 64, 96, 1, fused, 260},
    {half, 64, 64, 1, fused, 222},
    {half, 64, 32, 1, fused, 195},
    // Counts of tokens that would leave much of a last tile of 128 empty.
    {swapped_half, 144, 64, 2, fused, 665},
    {swapped_half, 144, 64, 3, fused, 960},
    {swapped_half, 160, 64, 2, fused, 735},
    {swapped_half, 160, 64, 3, fused, 1100},
    {swapped_half, 176, 64, 2, fused, 810},
    {swapped_half, 176, 64, 3, fused, 1215},
    {swapped_half, 208, 64, 2, fused, 945},
    {swapped_half, 224, 64, 2, fused, 1020},
};

inline constexpr WarpgroupGemm fp8_gemm[] = {
    // Without multicast these would be up to 12% slower.
    {fp8, 128, 128, 2, paired, 685},
    {fp8, 128, 192, 1, paired, 535},
    {fp8, 128, 160, 1, paired, 478},
    {fp8, 128, 128, 1, paired, 375},
    {fp8, 128, 96, 1, paired, 303},
    // An odd number of tiles of M, or one whose width fills the card: from wide layers to narrow ones.
    {fp8, 128, 192, 1, plain, 548},
    {fp8, 128, 160, 1, plain, 468},
    {fp8, 128, 128, 1, plain, 375},
    {fp8, 128, 96, 1, plain, 305},
    {fp8, 128, 64, 1, plain, 235},
    {fp8, 64, 128, 1, plain, 280},
    {fp8, 64, 96, 1, plain, 235},
    {fp8, 64, 64, 1, plain, 190},
    // A gate halves the runs of columns that share a scale, so epilogues have kernels of their own.
    {fp8, 128, 192, 1, paired | fused, 540},
    {fp8, 128, 128, 1, fused, 380},
    {fp8, 128, 64, 1, fused, 240},
    {fp8, 64, 128, 1, fused, 285},
    {fp8, 64, 64, 1, fused, 195},
    // Groups of about a dozen rows. With many tokens, its scales cost more than its finer tiles save.
    {swapped_fp8, 32, 64, 2, fused, 280},
};

// Top-k takes those of up to 64 tokens, which come first.
inline constexpr WarpgroupGemm quant_gemm[] = {
    // Dequantising is the limit, and more consumers hide more of its latency.
    {dequantising, 16, 64, 1, fused, 275},
    {dequantising, 16, 64, 2, fused, 350},
    {dequantising, 16, 64, 3, fused, 460},
    {dequantising, 16, 64, 4, fused, 630},
    {dequantising, 32, 64, 1, fused, 295},
    {dequantising, 32, 64, 2, fused, 390},
    {dequantising, 32, 64, 3, fused, 540},
    {dequantising, 32, 64, 4, fused, 700},
    {dequantising, 48, 64, 2, fused, 435},
    {dequantising, 48, 64, 3, fused, 610},
    {dequantising, 48, 64, 4, fused, 780},
    {dequantising, 64, 64, 1, fused, 360},
    {dequantising, 64, 64, 2, fused, 485},
    {dequantising, 64, 64, 3, fused, 680},
    {dequantising, 64, 64, 4, fused, 860},
    // The accumulators leave registers for fewer consumers. At 256 tokens, dequantising is hidden.
    {dequantising, 96, 64, 2, fused, 580},
    {dequantising, 96, 64, 3, fused, 805},
    {dequantising, 128, 64, 1, fused, 450},
    {dequantising, 128, 64, 2, fused, 675},
    {dequantising, 128, 64, 3, fused, 930},
    {dequantising, 144, 64, 2, fused, 725},
    {dequantising, 144, 64, 3, fused, 1020},
    {dequantising, 160, 64, 2, fused, 780},
    {dequantising, 192, 64, 2, fused, 885},
    {dequantising, 224, 64, 2, fused, 1015},
    {dequantising, 256, 64, 2, fused, 1150},
};

}  // namespace native_gemm
}  // namespace presets
}  // namespace anywarp
