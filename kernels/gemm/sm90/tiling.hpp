#pragma once

// The host's side of the shell: what a preset makes of a problem, and how long that should take.

#include <cmath>

#include "kernels/gemm/sm90/arguments.hpp"

namespace anywarp::gemm {

/// One preset on one problem.
class Tiling {
  using Loop = WarpgroupGemm::Loop;

 public:
  Tiling(const WarpgroupGemm& tile, const Operands& op)
      : tile_(tile),
        op_(op),
        pair_(tile.is(WarpgroupGemm::paired) ? 2 : 1),
        bits_(bits_of(op.format)),
        depth_(depth_of(tile.loop, tile.tokens, bits_)),
        unit_k_(tile.loop == Loop::dequantising ? greater(depth_, 128) : depth_),
        part_columns_(op.gated ? tile.width / 2 : tile.width),
        units_(ceil_div<i64>(op.k(), unit_k_)),
        tiles_n_(ceil_div<i64>(op.columns(), tile.parts * part_columns_)) {}

  const char* reason_to_decline() const {
    if (most_tiles() > INT32_MAX / 16) return "it counts tiles in 27 bits";
    if (op_.x_rows.present() &&
        (pair_ > 1 || op_.k() * size_of(op_.x.dtype()) % 16 != 0 || op_.x.stride(0) > INT32_MAX))
      return "only single blocks gather rows, which must end on 16 bytes and be under 4 GiB apart";
    if (op_.x_rows.present() && tile_.loop == Loop::dequantising && tile_.tokens > most_gathered_tokens)
      return "it gathers no rows";
    if (tile_.loop == Loop::dequantising && op_.has_groups() &&
        !(has_short_offsets(op_.scale) && has_short_offsets(op_.zero)))
      return "scales and zeros must each lie within 4 GiB of their first, with no negative stride";
    if (tile_.loop == Loop::swapped_half && op_.row_map != RowMap::dense) return "it takes one matrix of weights";
    if (!tile_.is_block_fp8()) return nullptr;
    if (tile_.is_swapped() && op_.row_map == RowMap::dense) return "it takes grouped rows";
    if (!tile_.is_swapped()) {
      if (tile_.parts > 1 && units_ < 2) return "its first and last blocks of K must differ";
      if (!tile_.is(WarpgroupGemm::fused)) return is_plain() ? nullptr : "it stores its accumulators as they are";
      if (is_plain()) return "it is for calls with an epilogue";
    }
    const bool straddles = op_.gated && op_.scale.present() && op_.columns() % grain_of(tile_.width, true) != 0;
    return straddles ? "the gates' partners must start on a multiple of its runs of scales" : nullptr;
  }

  struct Estimate {
    int splits;
    double ns;
  };

  /// The split of K that ends first.
  Estimate best(const DeviceInfo& device) const {
    const i64 tiles = likely_tiles();
    // With half of the SMs idle, the next launch starts on those while this one runs, and loads its constant weights.
    const auto start_ns = [&](int splits) { return 2 * tiles * splits * pair_ > device.multiprocessors ? 900 : 0; };
    // The split decides the result's bits, which `constant_weights` must not. So half of that counts either way.
    const auto estimate = [&](int splits) {
      return Estimate{splits, estimated_ns(splits, device) + start_ns(splits) / 2.0};
    };
    Estimate least = estimate(1);
    // A split makes one pass a tile, and contiguous groups may need several.
    const i64 most = pair_ > 1 || op_.row_map == RowMap::contiguous ? 1 : lesser<i64>(most_splits, units_);
    for (int splits = 2; splits <= most && tiles * splits <= 2 * i64{device.multiprocessors}; ++splits) {
      if (layout_for(splits).stages < 3) continue;
      if (const Estimate own = estimate(splits); own.ns < least.ns) least = own;
    }
    return {least.splits, least.ns + (op_.constant_weights ? 0.5 : -0.5) * start_ns(least.splits)};
  }

  bool stages_stores() const {
    return size_of(op_.out.dtype()) == 2 && op_.columns() % 8 == 0 && sm90::can_map(op_.out) &&
           (!tile_.is_swapped() || tile_.tokens > 64);
  }

  Arguments arguments(const DeviceInfo& device) const {
    const int splits = best(device).splits;
    const WeightBoxes boxes = weight_boxes();
    Problem problem = Problem::of(op_);
    if (op_.group_size == 0) problem.w.zero.column_pitch = 0;  // A row's one zero serves every entry.
    const Grid own_grid = grid(splits, device);
    return {sm90::map_matrices(op_.x, static_cast<int>(lesser(i64{tile_.tokens}, op_.x.shape(op_.x.rank() - 2)))),
            sm90::map_matrices(op_.w, boxes.rows, boxes.row_bytes),
            {},
            {head_start(own_grid, /*of_weights=*/true), head_start(own_grid, /*of_weights=*/false)},
            layout_for(splits),
            own_grid,
            boxes,
            tile_.consumers(),
            depth_,
            unit_k_,
            static_cast<int>(units_),
            stages_stores(),
            op_.constant_weights,
            op_.x.dtype() == DType::bf16,
            op_.has_groups(),
            op_.bias.present() || op_.channel_scale.present() || (op_.scale.present() && op_.group_size == 0),
            has_packed_scales(),
            is_plain(),
            starts_anywhere() ? 1 : run_of(op_.x_scale, 2),
            lines_of(problem.w.scale),
            lines_of(problem.w.zero),
            OutputHint::of(op_, device, boxes.used_once),
            static_cast<const int*>(op_.x_rows.data()),
            problem};
  }

 private:
  static constexpr int most_splits = 8;  // The largest cluster that every card can start.

  Layout layout_for(int splits) const { return Layout::of(tile_, bits_, splits, op_.has_groups()); }

  static bool has_short_offsets(const Tensor& all) {
    i64 last = 0;
    for (int axis = 0; all.present() && axis < all.rank(); ++axis) {
      if (all.stride(axis) < 0) return false;
      last += (all.shape(axis) - 1) * all.stride(axis) * size_of(all.dtype());
    }
    return last <= UINT32_MAX;
  }

  bool is_plain() const {
    return !op_.channel_scale.present() && !op_.bias.present() && op_.activation == Activation::none && !op_.gated;
  }

  /// Of whole clusters, over `runs` runs of `rows`.
  i64 tiles_of(i64 runs, i64 rows) const { return runs * ceil_div<i64>(rows, pair_ * tile_.tokens) * tiles_n_; }
  /// A fixed grid serves groups that are padded to its tiles, or so long that few of its tiles meet two.
  bool follows_runs() const {
    const int rows = pair_ * tile_.tokens;
    return op_.row_map == RowMap::contiguous && op_.alignment != rows && op_.group_rows() < 16 * rows &&
           op_.m() * tiles_n_ <= INT32_MAX / 16;
  }
  bool starts_anywhere() const { return op_.row_map == RowMap::ragged || follows_runs(); }

  /// Groups are uneven, so each one's last tile is half full on average, and so is its last multiple of the alignment.
  i64 likely_tiles() const {
    const bool is_masked = op_.row_map == RowMap::masked;
    const i64 rows = pair_ * tile_.tokens;
    const i64 live = is_masked ? op_.runs() * op_.group_rows() : op_.m() - op_.runs() * (op_.alignment / 2);
    const bool may_overflow = is_masked && rows < 64 && op_.m() > rows;
    if (!starts_anywhere() && !may_overflow && op_.alignment != rows) return tiles_of(op_.runs(), op_.group_rows());
    const i64 tiles = live / rows + op_.runs() / 2;
    if (!dequantises_experts()) return greater(op_.runs(), tiles) * tiles_n_;
    // Every further tile dequantises the weights again, so the popular experts' count even where most have one.
    return std::llround(std::pow(std::pow(op_.runs(), 8) + std::pow(tiles, 8), 0.125)) * tiles_n_;
  }
  bool dequantises_experts() const { return op_.row_map == RowMap::ragged && tile_.loop == Loop::dequantising; }
  /// Each matrix may then end in a partial tile.
  i64 most_tiles() const {
    if (!starts_anywhere()) return tiles_of(op_.batches(), op_.m());
    const i64 partial = lesser(op_.m(), op_.matrices());
    return greater<i64>(partial + (op_.m() - partial) / (pair_ * tile_.tokens), 1) * tiles_n_;
  }

  int resident(int splits, const DeviceInfo& device) const {
    return splits > 2 ? sm90::resident_clusters(op_.x.device(), splits)
                      : greater(device.multiprocessors / (pair_ * splits), 1);
  }

  /// Waves of tiles, each with its steps along K and its ends; or the memory or the L2, where those are slower. The
  /// rates are fitted to timings of every preset and split on an H200.
  double estimated_ns(int splits, const DeviceInfo& device) const {
    const auto real = [](i64 value) { return static_cast<double>(value); };
    const i64 tiles = likely_tiles();
    const i64 places = resident(splits, device);
    const i64 last = tiles % places;
    double waves = std::floor(real(tiles) / real(places));
    if (dequantises_experts() && waves > 1) {
      waves = real(tiles) / real(places) + 0.5;  // The count is a guess, and so is how full the last wave is.
    } else if (last > 0) {
      const bool in_pieces = splits == 1 && (tiles > places || !tile_.is_swapped());
      const int parts = in_pieces ? Waves::of(static_cast<int>(last), static_cast<int>(places), tile_.parts).piece_parts
                                  : tile_.parts;
      waves += 0.2 + 0.8 * parts / tile_.parts;
    }

    const int rows = tile_.parts * tile_.width;
    const double area = tile_.tokens * rows;
    const double scales_ns = tile_.loop != Loop::dequantising || !op_.has_groups() ? 0
                             : op_.group_size % 64 == 0                            ? 0.14
                                                                                   : 0.49;
    const double steps = real(ceil_div<i64>(units_, splits) * unit_k_) / 128;
    const double curve_ns = !Curve::of(op_.activation).smooth ? 0 : op_.gated ? 0.04 : 0.08;
    // Presets' steps are timed in short launches. In long ones on the whole card, larger tiles slow down more.
    const double sustained_ns = dequantises_experts() ? 0.015 * area : 0;
    const double mmas_ns =
        waves * (steps * (tile_.step_ns + scales_ns * rows + sustained_ns) + (0.032 + curve_ns) * area);

    const double element_bytes = bits_ / 8.0;
    // TMA fetches a masked group's dead rows too. Other tiles' dead rows are their neighbours' live ones.
    const i64 dead_rows =
        op_.row_map == RowMap::masked ? greater<i64>(lesser<i64>(op_.m(), tile_.tokens) - op_.group_rows(), 0) : 0;
    const double group_bytes =
        real(op_.n()) * (real(op_.k()) * element_bytes + 2 * real(op_.group_rows())) + real(dead_rows * op_.k());
    // The swapped loop gains by loading or gathering few rows. Where those lie together, it starts and streams slower.
    const bool is_slower = tile_.loop == Loop::swapped_fp8 && op_.row_map == RowMap::contiguous;
    // Of small groups, a last tile is on average half done when the others end, and an SM reads 70 bytes a nanosecond.
    const double tail_ns = follows_runs() && op_.group_rows() <= 8 ? rows * real(op_.k()) * element_bytes / 140 : 0;
    const double memory_ns = real(op_.runs()) * group_bytes / (is_slower ? 3850 : 4000) + tail_ns;
    const i64 token_bytes = pair_ * lesser<i64>(op_.m(), tile_.tokens) * size_of(op_.x.dtype());
    const double cache_ns = real(tiles) * real(op_.k()) * (real(token_bytes) + rows * element_bytes) / 13700;
    const auto fourth = [](double ns) { return ns * ns * ns * ns; };
    const double cluster_ns = 445 + 115 * splits + (splits > 2 && tile_.is_block_fp8() ? 300 : 0);
    const double merges_ns = splits == 1 ? 0 : waves * (cluster_ns + 0.045 * area * (splits - 1) / splits);
    return std::sqrt(std::sqrt(fourth(mmas_ns) + fourth(memory_ns) + fourth(cache_ns))) + merges_ns + 0.033 * area +
           (is_slower ? 800 : 0);
  }

  Grid grid(int splits, const DeviceInfo& device) const {
    const auto tiles_m = static_cast<int>(ceil_div<i64>(op_.m(), pair_ * tile_.tokens));
    const auto tiles_n = static_cast<int>(tiles_n_);
    const int count = clusters(splits, device);
    // Block fp8's columns must keep their place among the scales, and top-k's in their spans.
    const bool moves_back = tile_.loop == Loop::half || (!tile_.is_block_fp8() && op_.columns() % 16 == 0);
    return {tile_.tokens,
            tile_.parts,
            part_columns_,
            tiles_m,
            tiles_n,
            count,
            Waves::of(tiles_m * tiles_n, count, tile_.parts),
            splits,
            band(),
            lesser(band(), tiles_m) * tiles_n,
            {lesser(band(), tiles_m), (tiles_m - 1) % band() + 1},
            moves_back,
            follows_runs(),
            claim_lead(splits),
            pair_ * tile_.tokens};
  }

  /// Ragged tiles take uneven times. Dealt out in turn, those that share weights or tokens would drift too far apart
  /// for the L2, which costs up to 45%. So they are claimed, as late as still hides the claim behind other work.
  u8 claim_lead(int splits) const {
    if (op_.row_map != RowMap::ragged || splits > 1 || pair_ > 1) return 0;
    // Groups of a few rows share little, and a claim takes longer than 64 KiB of their weights do.
    if (op_.group_rows() <= Grid::fewest_tokens && op_.k() * tile_.parts * tile_.width * bits_ / 8 <= i64{64 * KiB})
      return 0;
    const i64 tile_ns = op_.k() * tile_.step_ns / 128;
    // The dequantising loop prefetches the next tile's scales too.
    return tile_ns > 40000 && tile_.loop != Loop::dequantising ? 1 : tile_ns > 4000 ? 2 : 3;
  }

  int clusters(int splits, const DeviceInfo& device) const {
    const i64 tiles = most_tiles();
    const i64 places = resident(1, device);
    if (splits > 1) return static_cast<int>(tiles);
    // Where the last wave would be nearly full, slightly fewer pairs make as many waves, and their tiles share more.
    const i64 even = ceil_div(tiles, ceil_div(tiles, places));
    if (tile_.loop == Loop::block_fp8 && pair_ > 1 && op_.row_map == RowMap::dense && 20 * even >= 19 * places)
      return static_cast<int>(even);
    return static_cast<int>(lesser(tiles * (tile_.is_swapped() ? 1 : tile_.parts), places));
  }

  /// A wave that spans all of N reads the tokens only once. Otherwise a band is as tall as the L2 keeps between waves.
  int band() const {
    if (tile_.loop != Loop::block_fp8) return greater(2048 / (pair_ * tile_.tokens), 1);
    return tiles_n_ <= 12 ? 1 : op_.k() <= 2048 ? 16 : 8;
  }

  WeightBoxes weight_boxes() const {
    const int stage_bytes = depth_ * bits_ / 8;
    const int row_bytes = lesser(stage_bytes, sm90::box_row_bytes);
    // Each block of a pair fetches one of two.
    const int rows = op_.gated ? tile_.width / 2 : pair_ > 1 ? tile_.parts * tile_.width / 2 : tile_.width;
    return {rows, row_bytes, stage_bytes / row_bytes, stage_bytes / size_of(op_.w.dtype()),
            op_.group_rows() <= pair_ * tile_.tokens};
  }

  /// As much as the memory brings in 1 µs, or as the MMAs take in 1.5. More would delay the first loads.
  HeadStart head_start(const Grid& grid, bool of_weights) const {
    if (op_.row_map != RowMap::dense) return {};
    const HeadStart::Split split{grid.splits, grid.clusters * pair_, unit_k_, static_cast<int>(op_.k()),
                                 128 * 1500 / tile_.step_ns};
    const i64 bands = ceil_div(grid.clusters, grid.band_tiles), tiles_n = ceil_div(grid.clusters, grid.band_heights[0]);
    if (!of_weights) return HeadStart::of(op_.x, bands * grid.band_heights[0] * grid.tile_rows, split, 3 * MiB / 2);
    // Of gated weights that take several waves, only the gates.
    const i64 rows = tiles_n >= tiles_n_ ? op_.n() : tiles_n * tile_.parts * part_columns_;
    return HeadStart::of(op_.w, rows, split, 4 * MiB);
  }

  static Arguments::Lines lines_of(const MatrixStack& all) {
    const auto within = [](i64 pitch) { return static_cast<int>(greater<i64>(64 / greater<i64>(pitch, 1), 1)); };
    return {within(all.row_pitch), within(all.column_pitch)};
  }

  bool has_packed_scales() const {
    return op_.group_size > 0 && op_.scale.dtype() != DType::f32 &&
           run_of(op_.scale, 1) >= (op_.format == Format::nvfp4 ? 4 : 2) &&
           (!op_.zero.present() || run_of(op_.zero, 1) >= 2);
  }

  /// The largest power of two, up to 16, of elements along an axis that are always contiguous and aligned.
  static int run_of(const Tensor& all, int axis_from_end) {
    const int axis = all.rank() - axis_from_end;
    if (!all.present() || all.rank() < 2 || all.stride(axis) != 1) return 1;
    auto offsets = static_cast<i64>(reinterpret_cast<std::uintptr_t>(all.data())) / size_of(all.dtype()) | 16;
    for (int other = 0; other < all.rank(); ++other) offsets |= other == axis ? all.shape(other) : all.stride(other);
    return static_cast<int>(offsets & -offsets);
  }

  const WarpgroupGemm& tile_;
  const Operands& op_;
  int pair_, bits_, depth_, unit_k_, part_columns_;
  i64 units_, tiles_n_;
};

}  // namespace anywarp::gemm
