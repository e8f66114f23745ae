#pragma once

// The one cost model, which chooses both the tile and the split of K. Its weights were fitted to 5,900 timings on an
// H100, where its choice takes 2% longer than the best on average. A platform gives only its card's rates.

#include <cmath>

#include "kernels/gemm/tile/launch.hpp"
#include "presets.hpp"

namespace anywarp::gemm::tiled {

inline constexpr i64 most_partial_bytes = 20 * MiB;

/// In nanoseconds, as a function of the split. Limits that overlap, though not perfectly, add as squares.
class CostModel {
 public:
  CostModel(const GemmTile& tile, const Operands& op, const DeviceInfo& device)
      : tile_(tile),
        op_(op),
        tiles_(op.runs() * tile_count(tile.block, op.group_rows(), op.n())),
        steps_(ceil_div<i64>(op.k(), tile.block.k)),
        multiprocessors_(device.multiprocessors) {
    const double bm = tile.block.m, bn = tile.block.n, bk = tile.block.k;  // NOLINT(readability-isolate-declaration)
    const double tokens = lesser(bm, static_cast<double>(op.group_rows()));
    const bool is_fp8 = op.format == Format::block_fp8;
    const bool is_grouped = op.has_groups() || op.format == Format::fp8;
    const bool streams = tile.loop == GemmTile::Loop::stream;
    const double weight_bytes = bits_of(op.format) / 8.0;
    const double token_bytes = is_fp8 ? 1 : 2;
    const double bytes = bk * (bn * weight_bytes + tokens * token_bytes);

    // For each k: the values that the warps load, and what it takes to convert them and their scales.
    const double weight_loads = tile.warps.m * bn;
    const double loads = weight_loads + tile.warps.n * bm;
    const double conversions = is_fp8                      ? 0.5 * loads
                               : op.format == Format::half ? 0
                                                           : (is_grouped ? 2.75 : 0.85) * weight_loads;
    const double scales = op.group_size > 0 ? 41 * bn / greater(op.group_size, 32) : 0;
    issue_ = 2 * bm * bn * bk / rates.mma +
             (bk * (0.4 * loads + conversions + scales) + 1900 * tile.warp_count()) / rates.lanes;
    copies_ = 1.85 * bytes / rates.lanes;
    stores_ = 12 * tokens * bn * tile.warps.k / rates.lanes;
    // A partial tile of streamed weights is loaded a chunk at a time.
    ragged_ = streams && op.k() % tile.block.k != 0 ? rates.latency * bytes / (670 * tile.warp_count()) : 0;
    memory_ = static_cast<double>(op.runs()) * static_cast<double>(op.n() * op.k()) * weight_bytes / rates.memory;

    const double ring = tile.stages * bk * (bm * token_bytes + (streams ? 0 : bn * weight_bytes));
    const double shared_bytes = ring + (is_grouped ? bn * bk / 4 : 0);
    resident_ = std::clamp(static_cast<int>(static_cast<double>(device.shared_bytes) / shared_bytes), 1,
                           tile.blocks_per_multiprocessor);
  }

  /// Each part has a step at least. Where it is known which tiles are live, whole waves may stay unsplit.
  Split best_split(bool has_workspace = true) const {
    const i64 wave = i64{multiprocessors_} * resident_;
    Split best{0, 1};
    double least = time(best);
    for (const i64 whole : {i64{0}, op_.row_map == RowMap::dense ? tiles_ / wave * wave : 0}) {
      for (const int parts : {2, 3, 4, 5, 6, 8, 12, most_parts}) {
        if (!has_workspace || parts > steps_ ||
            partial_bytes(op_, tile_.block, {whole, 1}) > most_partial_bytes / parts)
          break;
        if (const double own = time({whole, parts}); own < least) {
          least = own;
          best = {whole, parts};
        }
      }
    }
    return evened(best);
  }
  /// For comparing tiles. The model is least sure of one that is half padding, or that leaves a fifth of the card idle
  /// where the MMAs are the limit, so those must win by a margin.
  double best_time() const {
    const Split split = best_split();
    const bool leaves_idle = op_.group_rows() > 16 && 5 * blocks_of(split) < 4 * i64{multiprocessors_};
    return time(split) * (tile_.block.m >= 2 * greater<i64>(op_.group_rows(), 16) ? 1.5 : leaves_idle ? 1.2 : 1);
  }

 private:
  static constexpr GemmRates rates = presets::gemm_rates;

  i64 blocks_of(Split split) const { return split.whole + (tiles_ - split.whole) * split.parts; }

  /// Where the SMs are the limit for long, an even share matters more than an early start.
  Split evened(Split split) const {
    const i64 share = ceil_div<i64>(blocks_of(split), multiprocessors_);
    const double busy = static_cast<double>(share * steps_) / split.parts * issue_;
    if (op_.row_map == RowMap::dense && busy > greater(2 * rates.launch, memory_ / 2)) split.most_resident = share;
    return split;
  }

  /// Of an SM's share of `blocks`.
  double waves(i64 blocks, i64 steps) const {
    const auto wave = [&](i64 count) {
      const auto own = static_cast<double>(count);
      const double step = std::hypot((own + 0.48 + 0.84 / tile_.warp_count()) * issue_, own * copies_,
                                     rates.latency / greater(tile_.stages - 1, 1));
      return count == 0 ? 0 : static_cast<double>(steps) * step + 4.3 * rates.latency + own * stores_;
    };
    const i64 share = ceil_div<i64>(blocks, multiprocessors_);
    const i64 full_waves = share / resident_;
    return static_cast<double>(full_waves) * wave(resident_) + wave(share % resident_);
  }

  double time(Split split) const {
    const double own =
        waves(split.whole, steps_) + waves(blocks_of(split) - split.whole, ceil_div<i64>(steps_, split.parts));
    const double totals =
        rates.launch + 1.75 * static_cast<double>(partial_bytes(op_, tile_.block, split)) / rates.memory;
    return std::hypot(own + ragged_, memory_) + (split.parts > 1 ? totals : 0);
  }

  const GemmTile& tile_;
  const Operands& op_;
  i64 tiles_, steps_;
  int multiprocessors_, resident_ = 1;
  double issue_ = 0, copies_ = 0;  // What a block's step takes of its SM.
  double stores_ = 0, ragged_ = 0, memory_ = 0;
};

}  // namespace anywarp::gemm::tiled
