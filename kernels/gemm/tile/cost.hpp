#pragma once

// The one cost model, which chooses both the tile and the split of K. Its weights were fitted to 7,000 timings on an
// H200, where its choice takes 4% longer than the best on average. A platform gives only its card's rates.

#include <cmath>

#include "kernels/gemm/tile/split_k.hpp"
#include "presets.hpp"

namespace anywarp::gemm::tiled {

inline constexpr i64 most_partial_bytes = 20 * MiB;

/// Of limits that overlap, though not perfectly.
inline double soft_max(double a, double b, double c = 0) { return std::cbrt(a * a * a + b * b * b + c * c * c); }

/// In nanoseconds, as a function of the parts of K.
class CostModel {
 public:
  CostModel(const GemmTile& tile, const Operands& op, const DeviceInfo& device)
      : tiles_(op.runs() * ceil_div<i64>(op.group_rows(), tile.block.m) * ceil_div<i64>(op.n(), tile.block.n)),
        steps_(ceil_div<i64>(op.k(), tile.block.k)),
        part_bytes_(partial_bytes(op, 1)),
        tokens_(op.group_rows()),
        tile_tokens_(tile.block.m),
        multiprocessors_(device.multiprocessors) {
    const double bm = tile.block.m, bn = tile.block.n, bk = tile.block.k;  // NOLINT(readability-isolate-declaration)
    const double tokens = lesser(bm, static_cast<double>(op.group_rows()));
    const bool is_fp8 = op.format == Format::block_fp8;
    const bool is_grouped = op.has_groups() || op.format == Format::fp8;
    const double weight_bytes = bits_of(op.format) / 8.0;
    const double token_bytes = is_fp8 ? 1 : 2;

    // For each k: the values that the warps load, and those that they convert.
    const double weight_loads = tile.warps.m * bn;
    const double token_loads = tile.warps.n * bm;
    const double conversions = is_fp8                      ? weight_loads + token_loads
                               : op.format == Format::half ? 0
                                                           : (is_grouped ? 2 : 1) * weight_loads;
    const double scales =
        is_fp8 || is_grouped ? bn * greater(bk / (op.group_size > 0 ? greater(op.group_size, 32) : bk), 1.0) : 0;
    issue_ = 2 * bm * bn * bk / rates.mma +
             (bk * (1.5 * (weight_loads + token_loads) + 1.3 * conversions) + 150 * scales) / rates.lanes;
    copies_ = 2.2 * bk * (bn * weight_bytes + tokens * token_bytes) / rates.lanes;
    // Each step waits for its scales.
    alone_ = rates.latency / (scales > 0 ? 1 : tile.stages - 1) + issue_ * 4.6 / tile.warp_count();
    stores_ = 17 * tokens * bn * tile.warps.k / rates.lanes;
    memory_ = static_cast<double>(op.runs()) * static_cast<double>(op.n() * op.k()) * weight_bytes / rates.memory;

    const double ring =
        tile.stages * bk * (bm * token_bytes + (tile.loop == GemmTile::Loop::stream ? 0 : bn * weight_bytes));
    resident_ = std::clamp(static_cast<int>(static_cast<double>(device.shared_bytes) / ring), 1,
                           tile.blocks_per_multiprocessor);
  }

  double time(int parts) const {
    const auto steps = static_cast<double>(ceil_div<i64>(steps_, parts));
    const auto wave = [&](i64 count) {
      const auto blocks = static_cast<double>(count);
      return count == 0
                 ? 0
                 : steps * soft_max(blocks * issue_, blocks * copies_, alone_) + 2.5 * rates.latency + blocks * stores_;
    };
    const i64 own_blocks = ceil_div<i64>(tiles_ * parts, multiprocessors_);
    const i64 full_waves = own_blocks / resident_;
    const double totals = parts == 1 ? 0 : rates.launch + 1.8 * static_cast<double>(parts * part_bytes_) / rates.memory;
    return soft_max(static_cast<double>(full_waves) * wave(resident_) + wave(own_blocks % resident_), memory_) + totals;
  }

  /// Each part has a step at least.
  int best_parts() const {
    int best = 1;
    double least = time(1);
    for (const int parts : {2, 3, 4, 6, 8, 12, most_parts}) {
      if (part_bytes_ > most_partial_bytes / parts || parts > steps_) continue;
      if (const double own = time(parts); own < least) {
        least = own;
        best = parts;
      }
    }
    return best;
  }
  /// For comparing tiles. The model is least sure of one that is half padding, or that leaves a fifth of the card idle
  /// where the MMAs are the limit, so those must win clearly.
  double best_time() const {
    const int parts = best_parts();
    const bool leaves_idle = tokens_ > 16 && 5 * tiles_ * parts < 4 * i64{multiprocessors_};
    return time(parts) * (leaves_idle || tile_tokens_ >= 2 * greater<i64>(tokens_, 16) ? 1.5 : 1);
  }

 private:
  static constexpr GemmRates rates = presets::gemm_rates;

  i64 tiles_, steps_, part_bytes_, tokens_;
  int tile_tokens_, multiprocessors_, resident_ = 1;
  // A block's step takes `issue_` and `copies_` of its SM, and `alone_` at the least.
  double issue_ = 0, copies_ = 0, alone_ = 0;
  double stores_ = 0, memory_ = 0;
};

}  // namespace anywarp::gemm::tiled
