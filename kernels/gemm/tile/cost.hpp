#pragma once

// The one cost model, which chooses both the tile and the split of K.

#include <cmath>

#include "kernels/gemm/tile/split_k.hpp"
#include "presets.hpp"

namespace anywarp::gemm::tiled {

inline constexpr i64 most_partial_bytes = 16 * MiB;

struct Choice {
  int parts;
  float nanoseconds;
};

inline float estimate(const GemmTile& tile, const Operands& op, const DeviceInfo& device, int parts) {
  constexpr GemmRates rates = presets::gemm_rates;
  const auto [bm, bn, bk] = tile.block;
  const auto real = [](i64 value) { return static_cast<float>(value); };
  const float weight_bytes = real(bits_of(op.format)) / 8;
  const float token_bytes = op.format == Format::block_fp8 ? 1 : 2;
  const i64 blocks = parts * op.runs() * ceil_div<i64>(op.group_rows(), bm) * ceil_div<i64>(op.n(), bn);
  const i64 own_blocks = ceil_div<i64>(blocks, device.multiprocessors);
  const float steps = real(ceil_div<i64>(op.k(), i64{parts} * bk));
  const float issue =
      real(bk) * (real(2 * bm * bn) / rates.mma + real(tile.warps.m * bn + tile.warps.n * bm) / rates.operands);
  const float copies =
      real(bk) * (real(bn) * weight_bytes + real(lesser<i64>(bm, op.group_rows())) * token_bytes) / rates.cache;
  const float busy = real(own_blocks) * steps * greater(issue, copies);
  const float waiting = real(ceil_div<i64>(own_blocks, tile.blocks_per_multiprocessor)) * rates.latency *
                        (2 + steps / real(tile.stages - 1));
  const float memory = real(op.runs() * op.n() * op.k()) * weight_bytes / rates.memory;
  const float totals =
      parts == 1 ? 0 : rates.launch + 2 * real(partial_bytes(op, parts)) / (rates.cache * real(device.multiprocessors));
  return std::cbrt(busy * busy * busy + waiting * waiting * waiting + memory * memory * memory) + totals;
}

/// Among the splits that leave no part empty.
inline Choice best_split(const GemmTile& tile, const Operands& op, const DeviceInfo& device) {
  Choice best{1, estimate(tile, op, device, 1)};
  const i64 steps = ceil_div<i64>(op.k(), tile.block.k);
  for (int parts = 2; parts <= lesser<i64>(steps, most_parts) && partial_bytes(op, parts) <= most_partial_bytes;
       ++parts) {
    if (ceil_div<i64>(steps, parts) * (parts - 1) >= steps) continue;
    const float time = estimate(tile, op, device, parts);
    if (time < best.nanoseconds) best = {parts, time};
  }
  return best;
}

}  // namespace anywarp::gemm::tiled
