#pragma once

// What the host and all the warps of a block agree on: the kernel's arguments, and its shared memory.

#include "backends/cuda/sm90/epilogue.hpp"
#include "backends/divisor.hpp"
#include "kernels/gemm/problem.hpp"
#include "kernels/gemm/sm90/head_start.hpp"
#include "platforms/hopper/gemm_presets.hpp"

namespace anywarp::gemm {

/// One pass over K. The tile starts at `row` and `column` of the output, and the segment's rows are stored. No `parts`
/// ends the block.
struct alignas(16) Work {
  Segment segment;
  int row;
  int column;
  int parts;
  int shares_weights;  // With the other block of its pair.
};

/// The K of a stage. Few tokens leave room for long runs of each row, which suit the memory.
AW_SHARED_CODE constexpr int depth_of(WarpgroupGemm::Loop loop, int tokens, int bits) {
  if (loop == WarpgroupGemm::Loop::swapped_fp8) return 2 * scale_block;
  if (loop != WarpgroupGemm::Loop::dequantising) return 8 * sm90::box_row_bytes / bits;
  return tokens > 64 ? 64 : tokens * bits > 192 ? 128 : 256;
}

/// Beside weights that are dequantised, gathering more tokens a tile costs more than a copy in their order does.
inline constexpr int most_gathered_tokens = 64;

/// A run of block fp8's columns that always lies within one block of the weights' scales.
AW_SHARED_CODE constexpr int grain_of(int width, bool may_be_gated) {
  const int run = may_be_gated ? width / 2 : width;
  return scale_block % run == 0 ? run : run & -run;
}

/// Barriers and records come first, then each stage's scales, the stages, each consumer warp's room for its output,
/// the epilogue's affines and the groups' scales. A stage holds its tokens and then its weights.
struct Layout {
  static constexpr int most_bytes = 227 * KiB, most_stages = 12, most_warps = 16, records = 8;
  static constexpr int works_at = 16 * most_stages, table_ring_at = works_at + 16 * records;
  static constexpr int merge_at = table_ring_at + 16;
  static constexpr int entries = 8, window_bytes = 80;  // See group_scales.hpp. It is padded against bank conflicts.
  static constexpr int records_at = merge_at + 8 * most_warps, scales_at = records_at + records * sizeof(Work);

  int stages, stage_bytes, token_bytes, scale_bytes;
  int stages_at, rooms_at, affines_at, windows_at;
  int room_bytes;  // From one warp's to the next. Where K is split, the partial results land there first.

  static AW_SHARED_CODE constexpr Layout of(const WarpgroupGemm& tile, int bits, int splits, bool has_groups = false) {
    const int depth = depth_of(tile.loop, tile.tokens, bits);
    const int warps = 4 * tile.consumers();
    const bool is_fp8 = tile.is_block_fp8();
    const int columns = tile.is_swapped() ? tile.tokens : tile.width;  // Of a warp's 16 rows.
    const int w_scales = tile.is_swapped()
                             ? 2 * tile.parts
                             : tile.parts * tile.width / grain_of(tile.width, tile.is(WarpgroupGemm::fused));

    // The ring needs the other half more.
    const bool is_halved = columns > 192 && (bits == 16 || (bits == 8 && has_groups));

    Layout layout{};
    layout.token_bytes = tile.tokens * depth * (is_fp8 ? 1 : 2);
    layout.stage_bytes = layout.token_bytes + tile.parts * tile.width * depth * bits / 8;
    layout.scale_bytes = is_fp8 ? depth / scale_block * (4 * tile.tokens + 16 * ceil_div(w_scales, 4)) : 0;
    layout.room_bytes = splits > 1 ? (splits - 1) * 64 * columns : 32 * (is_halved ? columns / 2 : columns);
    const int affine_bytes = tile.is(WarpgroupGemm::fused) ? tile.parts * tile.width * int{sizeof(Affine)} : 0;
    const int pairs = has_groups && !is_fp8 ? tile.parts * tile.width / 2 : 0;
    for (layout.stages = most_stages; layout.stages > 0; --layout.stages) {
      layout.stages_at = ceil_div(scales_at + layout.stages * layout.scale_bytes, 1024) * 1024;
      layout.rooms_at = layout.stages_at + layout.stages * layout.stage_bytes;
      layout.affines_at = layout.rooms_at + ceil_div(warps, splits) * layout.room_bytes;
      layout.windows_at = layout.affines_at + affine_bytes;
      if (layout.windows_at + pairs * window_bytes <= most_bytes) break;
    }
    return layout;
  }

  static AW_DEVICE int record(int index) { return records_at + index * int{sizeof(Work)}; }
  AW_DEVICE int scales(int index) const { return scales_at + index * scale_bytes; }
  AW_DEVICE int stage(int index) const { return stages_at + index * stage_bytes; }
  AW_DEVICE sm90::SizedRing ring() const { return sm90::SizedRing(0, stages); }
  static AW_DEVICE sm90::Ring<records> works() { return sm90::Ring<records>(works_at); }
};

/// Whole tiles in waves. A last wave that would leave much of the card idle is dealt out in pieces of fewer parts.
struct Waves {
  int whole, items;
  int pieces, piece_parts;  // Of a tile of the last wave.

  static AW_SHARED_CODE Waves of(int tiles, int clusters, int parts) {
    if (parts == 1) return {tiles, tiles, 1, 1};
    const int last = tiles % clusters;
    const int piece_parts = last == 0 ? parts : ceil_div(parts, clusters / last);
    const int pieces = ceil_div(parts, piece_parts);
    return {tiles - last, tiles + (pieces - 1) * last, pieces, piece_parts};
  }
};

/// How the output is dealt out to the blocks.
struct Grid {
  static constexpr int fewest_tokens = 16;

  int tokens, parts;
  Divisor part_columns;  // Of the output: half a part's rows when it is gated.
  int tiles_m;
  Divisor tiles_n;
  int clusters;
  Waves waves;     // Unless the rows are masked. Divisions on the device would delay the first loads.
  Divisor splits;  // Of K: the blocks of a cluster, unless that is a pair.
  int band;        // See `banded_tile`.
  Divisor band_tiles, band_heights[2];  // For the same in dense rows: the last band may be shorter.
  bool moves_back;                      // Whether the last tile of N may move back over its neighbour.
  bool follows_runs;                    // Of contiguous rows. See RunTiles.
  u8 claim_lead;      // A block claims an item once it has done the one so many before. With 0 they go round in turn.
  Divisor tile_rows;  // Of a cluster.
};

/// How the weights of a stage arrive.
struct WeightBoxes {
  int rows, row_bytes;
  int along_k;
  int stage_elements;  // Of a row of the tensor.
  bool used_once;
};

/// What the L2 should do with the output.
struct OutputHint {
  bool paired;   // Whether `out` holds halves, in rows aligned to 4 bytes.
  bool chunked;  // The same in whole chunks of 16.
  int kept_columns;
  sm90::Eviction eviction;  // Of the others.

  AW_DEVICE sm90::CachePolicy policy(int column) const {
    return sm90::CachePolicy::of(column < kept_columns ? sm90::Eviction::last : eviction);
  }

  /// A write that reaches the memory interrupts its stream of weights, at five times the cost of a read. So an LM
  /// head's logits are kept in the L2 for their reader if they fit, as top-k's summaries are; and otherwise the first
  /// of them.
  static OutputHint of(const Operands& op, const DeviceInfo& device, bool streams_weights) {
    const auto cache_bytes = static_cast<i64>(device.cache_bytes);
    const i64 bytes = op.out.elements() * size_of(op.out.dtype());
    i64 kept = 0;
    if (streams_weights && (op.out.dtype() == DType::i32 || op.w.elements() > 4 * cache_bytes))
      kept = 4 * bytes <= cache_bytes ? op.n() : op.n() * (cache_bytes / 8) / bytes;
    const bool has_halves = size_of(op.out.dtype()) == 2;
    return {has_halves && rows_aligned(op.out, 4), has_halves && rows_aligned(op.out, 16) && op.columns() % 8 == 0,
            static_cast<int>(ceil_div<i64>(kept, 16) * 16),
            streams_weights ? sm90::Eviction::first : sm90::Eviction::normal};
  }
};

struct Arguments {
  /// How many rows, and how many groups, of the weights' scales or zeros lie in what one prefetch brings.
  struct Lines {
    int rows, groups;
  };

  sm90::TensorMap x, w, out;
  HeadStart head_starts[2];  // Of the weights and the tokens.
  Layout layout;
  Grid grid;
  WeightBoxes boxes;
  int consumers;
  int depth;
  int unit_k, units;   // K is split in whole units.
  bool staged_stores;  // Whether `out` is mapped.
  bool constant_weights;
  bool x_is_bf16;
  bool has_groups, has_affines;
  bool packed_scales;  // Whether one load takes a row's scales for two entries, and one its zeros.
  bool is_plain;       // Whether there is no activation, gate, bias or channel scale.
  int scale_run;       // How many of block fp8's scales of the tokens make one aligned load.
  Lines scale_lines, zero_lines;
  OutputHint output;
  const int* x_rows;  // Null unless the tokens are gathered.
  Problem problem;

  struct Range {
    int first, end;
  };
  /// This block's share of K, in units.
  AW_DEVICE Range own_units() const {
    const int split = simt::block_index() % grid.splits;
    return {units * split / grid.splits, units * (split + 1) / grid.splits};
  }

  /// Where K is split, only the warps that end with the totals have one.
  AW_DEVICE int room(int warp) const { return layout.rooms_at + warp / grid.splits * layout.room_bytes; }

  /// By a whole warp, at the end of a tile. Returns whether it holds the totals. The blocks take turns to own them, and
  /// the tile's first warp has turn `first`.
  template <int swap = 0, int registers>
  AW_DEVICE bool merge(float (&accumulator)[registers], int warp, int first = 0) const {
    return grid.splits == 1 || sm90::merge_in_cluster<swap>(accumulator, grid.splits, (first + warp) % grid.splits,
                                                            room(warp), merged(warp));
  }
  static AW_DEVICE sm90::Barrier merged(int warp) { return {ptx::shared_address(Layout::merge_at + 8 * warp)}; }
};

/// By a whole warp: waits for the scheduler's next work.
AW_DEVICE Work announced(const sm90::Ring<Layout::records>& works) {
  works.wait_filled();
  auto work = simt::load_shared<Work>(Layout::record(works.stage()));
  // So that the compiler knows them to be the same in every lane.
  for (int* field :
       {&work.segment.batch, &work.segment.matrix, &work.row, &work.column, &work.parts, &work.shares_weights})
    *field = static_cast<int>(simt::shuffle(*field, 0));
  return work;
}

/// By a whole warp: calls `function(work)` for each that the scheduler announces.
template <class Function>
AW_DEVICE void for_each_announced(Function function) {
  AW_ROLLED
  for (auto works = Layout::works();; works.advance()) {
    const Work work = announced(works);
    if (work.parts == 0) return;
    function(work);
    works.release(works.stage());
  }
}

}  // namespace anywarp::gemm
