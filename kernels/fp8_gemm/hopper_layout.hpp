#pragma once

// What the warps of the Hopper kernel have in common: its arguments, and its shared memory.

#include "backends/cuda/sm90/epilogue.hpp"
#include "kernels/fp8_gemm/hopper_schedule.hpp"
#include "presets.hpp"

namespace anywarp::fp8_gemm {

struct HopperArguments {
  sm90::TensorMap a, b, out;
  Problem problem;
  int clusters;
  int band;              // See `banded_tile`.
  int expected_rows;     // Of a masked batch.
  bool staged_stores;    // Whether `out` is mapped.
  bool streams_weights;  // Whether each weight is read once.
  bool constant_weights;
  bool scales_in_chunks;  // Whether each four rows of a_scale are an aligned chunk.
  bool prefetches;
};

template <int preset>
struct HopperLayout {
  static constexpr ScaledTile config = presets::fp8_gemm_native[preset];
  static constexpr int bm = config.rows, width = config.width, parts = config.parts, stages = config.stages;
  static constexpr bool paired = config.sharing == ScaledTile::Sharing::weights;
  static constexpr int k_parts = config.sharing == ScaledTile::Sharing::k ? config.cluster : 1;
  static constexpr int warps = bm / 16;  // That multiply.
  static_assert(parts <= 2 && (k_parts == 1 || parts == 1));

  /// A run of columns that always lies within one block of b's scales.
  static constexpr int grain = scale_block % width == 0 ? width : width & -width, grains = parts * width / grain;

  using Ring = sm90::Ring<stages>;
  static constexpr int records = 4;
  using Works = sm90::Ring<records>;
  using Output = sm90::StagedOutput<width, 1>;
  using Merge = sm90::ClusterMerge<width / 2, warps>;

  /// Of the weights. Each block of a pair fetches one of two.
  static constexpr int box_rows = paired ? parts * width / 2 : width;
  static constexpr int a_bytes = bm * scale_block, part_bytes = width * scale_block,
                       stage_bytes = a_bytes + parts * part_bytes;
  static constexpr int output_base = stages * stage_bytes;
  static constexpr int inbox_base = output_base + ceil_div(warps, k_parts) * Output::warp_bytes;
  // A stage's scales: one of a's for each row, and one of b's for each grain.
  static constexpr int b_scales_at = 4 * bm, scales_bytes = b_scales_at + 16 * ceil_div(grains, 4);
  static constexpr int scales_base = inbox_base + Merge::inbox_bytes(k_parts);
  static constexpr int records_base = scales_base + stages * scales_bytes;
  static constexpr int ring_base = records_base + records * sizeof(Work), works_base = ring_base + Ring::shared_bytes;
  static constexpr int merge_base = works_base + Works::shared_bytes, shared_bytes = merge_base + Merge::barrier_bytes;

  static AW_DEVICE int record(int stage) { return records_base + stage * int{sizeof(Work)}; }
  static AW_DEVICE int scales(int stage) { return scales_base + stage * scales_bytes; }
  static AW_DEVICE Merge merge() { return Merge(k_parts, inbox_base, merge_base); }

  struct Steps {
    int first, end;
  };
  static AW_DEVICE Steps own_steps(const Problem& p) {
    const int steps = ceil_div(p.k, +scale_block);
    const int part = simt::block_index() % k_parts;
    return {steps * part / k_parts, steps * (part + 1) / k_parts};
  }
};

}  // namespace anywarp::fp8_gemm
