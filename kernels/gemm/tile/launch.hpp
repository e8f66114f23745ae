#pragma once

// How a launch's blocks share out the tiles, and split-K. Each part's block writes f32 partial results to the
// workspace, scaled, and with the bias in the first. A second launch totals them in order, so the bits never depend on
// timing.

#include "backends/block_order.hpp"
#include "backends/divisor.hpp"
#include "kernels/gemm/tile/epilogue.hpp"
#include "kernels/gemm_presets.hpp"
#include "presets.hpp"

namespace anywarp::gemm::tiled {

inline constexpr int most_parts = 16;

/// The first `whole` tiles have a block each, and the rest `parts`. So a last wave can be split alone.
struct Split {
  i64 whole;
  int parts;
  i64 most_resident = INT32_MAX;  // Blocks an SM.
};

inline i64 all_tiles(const Operands& op, GemmTile::Extents block) {
  return op.batches() * tile_count(block, op.m(), op.n());
}

inline i64 partial_bytes(const Operands& op, GemmTile::Extents block, Split split) {
  return split.parts * (all_tiles(op, block) - split.whole) * lesser<i64>(op.m(), block.m) * block.n * 4;
}

/// A tile whose rows are out of its copies' reach takes the K loop of misaligned ones.
inline Problem problem_of(const Operands& op, GemmTile::Extents block) {
  Problem p = Problem::of(op);
  const auto reaches = [](i64 rows, i64 pitch, i64 tile_bytes) {
    return rows <= 1 || (pitch >= 0 && pitch <= (tile::Copies<1>::buffer_bytes - tile_bytes) / (rows - 1));
  };
  const i64 weight_rows = lesser<i64>(op.n(), block.n + (op.gated ? op.columns() : 0));
  if (tile::has_buffer_loads) {
    p.aligned = p.aligned && reaches(lesser<i64>(op.m(), block.m), p.x.row_pitch, 2 * i64{block.k}) &&
                reaches(weight_rows, p.w.data.row_pitch, 2 * i64{block.k});
  } else if (tile::has_async_copies) {
    p.aligned = p.aligned && std::abs(p.x.row_pitch) <= INT32_MAX / block.m &&
                std::abs(p.w.data.row_pitch) <= INT32_MAX / block.n;
  }
  return p;
}

/// Tiles are numbered by batch, then down bands of tiles of M, so that those which run at the same time share both
/// operands in the L2. Their later parts follow.
struct Launch : Problem {
  static constexpr int band = 8;

  RowOrder order;
  Divisor tiles, band_tiles, last_height, split_tiles, parts;
  int last_band, whole, blocks;
  int steps;  // Along K. The parts share them as evenly as they can.
  char* workspace;

  static Launch of(const Operands& op, GemmTile::Extents block, Split split, void* workspace) {
    const auto size = [](i64 value) { return static_cast<int>(lesser<i64>(value, INT32_MAX)); };
    const i64 tiles_m = ceil_div<i64>(op.m(), block.m);
    const i64 tiles_n = ceil_div<i64>(op.n(), block.n);
    const i64 split_tiles = split.parts > 1 ? all_tiles(op, block) - split.whole : 0;
    return {problem_of(op, block),
            RowOrder::of(op),
            size(tiles_m * tiles_n),
            size(band * tiles_n),
            size((tiles_m - 1) % band + 1),
            size(split_tiles),
            split.parts,
            size((tiles_m - 1) / band),
            size(all_tiles(op, block) - split_tiles),
            size(all_tiles(op, block) + (split.parts - 1) * split_tiles),
            size(ceil_div<i64>(op.k(), block.k)),
            static_cast<char*>(workspace)};
  }

  /// This block's place in that order.
  AW_DEVICE int own_block() const { return regrouped<presets::gemm_rates.l2_caches>(simt::block_index(), blocks); }

  /// A block's work, as it is when the rows are dense.
  AW_DEVICE Work work(int block, int bm, int bn, int bk) const {
    const int part = block < whole ? 0 : (block - whole) / split_tiles;
    const int tile = block - part * split_tiles;
    const int own_band = tile % tiles / band_tiles;
    const int within = tile % tiles % band_tiles;
    const int tile_n = own_band == last_band ? within / last_height : within / band;
    const int tile_m = own_band * band + within - tile_n * (own_band == last_band ? +last_height : +band);
    const int first_k = part * steps / parts * bk;
    const int end_k = block < whole || part + 1 == parts ? k : (part + 1) * steps / parts * bk;
    return {{tile / tiles, 0, tile_m * bm, m()}, order, tile_n * bn, first_k, end_k - first_k};
  }

  /// A block's partial results for its tile's nth token, which are `bn` floats.
  AW_DEVICE char* partials(int block, int token, int bm, int bn) const {
    return workspace + ((block - whole) * lesser(bm, m()) + token) * bn * 4;
  }
};

/// An item is a run of one token. Each family's file has its own instantiation.
template <class Family>
struct Totals {
  Launch p;
  GemmTile::Extents block;
  Divisor runs, tokens;  // Of a tile.

  AW_SHARED_CODE i64 count() const { return p.split_tiles * tokens * runs; }

  template <class Memory>
  AW_DEVICE void apply(i64 item) const {
    const int row = static_cast<int>(item) % runs * run_length;
    const int token = static_cast<int>(item) / runs % tokens;
    const int tile = p.whole + static_cast<int>(item) / runs / tokens;
    const Work work = p.work(tile, block.m, block.n, block.k);
    if (row >= p.n - work.first_row) return;
    p.scheduler.template for_each_segment<Memory>(
        work.segment.batch, work.segment.first + token, 1, OneLane{}, [&](const Segment& own) {
          Run values = {};
          constexpr int in_flight = 4;
          AW_ROLLED
          for (int from = 0; from < p.parts; from += in_flight) {
            Chunk terms[2 * in_flight] = {};
            AW_UNROLL
            for (int i = 0; i < 2 * in_flight; ++i) {
              const char* run = p.partials(tile + (from + i / 2) * p.split_tiles, token, block.m, block.n) + 4 * row;
              if (from + i / 2 < p.parts) terms[i] = Memory::template load<Chunk>(run + i % 2 * 16);
            }
            AW_UNROLL
            for (int i = 0; i < run_length * in_flight; ++i)
              values[i % run_length] += element<float>(terms[i / 4], i % 4);
          }
          finish_run(p.epilogue, own.batch, own.first, work.first_row + row, p.n, values);
        });
  }

 private:
  struct OneLane {
    static constexpr int lanes = 1;
    static AW_SHARED_CODE int lane() { return 0; }
    static AW_SHARED_CODE int least(int value) { return value; }
  };
};

}  // namespace anywarp::gemm::tiled
