#pragma once

// Which blocks take which tiles of Hopper's 8-bit kernel.

#include "backends/numeric.hpp"
#include "core/operation.hpp"
#include "kernels/quant_gemm/problem.hpp"
#include "platforms/hopper/warpgroup_tile.hpp"

namespace anywarp::quant_gemm {

/// *Lasting* blocks take tiles in turn. Where products take nearly as long as reads, a last wave on a few
/// multiprocessors leaves the memory idle. So it may go to *late* blocks of one tile each: those start wherever a block
/// ends first, and their tiles may be narrower.
struct Schedule {
  int lasting_blocks, lasting_tiles;
  int late_blocks = 0, late_consumers = 0;
  int prefetched_k = 0;  // Of a lasting block's first weights, past those that fill its ring.

  AW_SHARED_CODE static constexpr bool has_late_blocks(const WarpgroupTile& config) { return config.block.m == 64; }

  static Schedule of(const WarpgroupTile& config, const QuantGemm& op, const DeviceInfo& device) {
    const i64 n = op.w.shape(0);
    const auto tiles =
        static_cast<int>(ceil_div<i64>(op.x.shape(0), config.block.m) * ceil_div<i64>(n, config.block.n));
    const int places = device.multiprocessors;
    Schedule even{lesser(tiles, places), tiles};
    if (op.x.shape(0) > config.block.m) return even;
    if (!has_late_blocks(config)) {
      if (config.block.m < 64 && op.w.elements() > static_cast<i64>(device.cache_bytes)) even.prefetched_k = 512;
      return even;
    }

    const i64 k = op.x.shape(1);
    const int whole = tiles / places * places;
    // A late block waits about 3 us for its first weights, which a shallow tile cannot win back.
    if (whole > 0 && k < 2048) return even;
    // After so much K, blocks have drifted apart by more than that.
    const bool drifts = tiles / places * k >= 15000;
    even.prefetched_k = drifts ? 768 : 0;
    const i64 parts =
        ceil_div<i64>(greater<i64>(n - i64{whole} * config.block.n, 0), config.block.n / config.consumers);
    const auto consumers = static_cast<int>(ceil_div<i64>(parts, places));
    if (parts == 0 || (consumers == config.consumers && !drifts)) return even;
    return {lesser(whole, places), whole, static_cast<int>(ceil_div<i64>(parts, consumers)), consumers,
            even.prefetched_k};
  }

  int blocks() const { return lasting_blocks + late_blocks; }
};

}  // namespace anywarp::quant_gemm
