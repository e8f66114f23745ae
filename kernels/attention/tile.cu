#include "kernels/attention/tile_kernel.hpp"
#include "kernels/attention/tile_launch.hpp"
#include "kernels/tuned_tiles.hpp"
#include "presets.hpp"

namespace anywarp {
namespace attention {

inline constexpr NamedTile tuned[] = {
#include "attention_tiles.inc"
};

constexpr AttentionTile derived_tile(const NamedTile& name) {
  const int head = padded_head(name.head > 0 ? name.head : 128);
  return {name.m,
          name.n,
          name.warps,
          head,
          head,
          greater(256 / tile::lanes / name.warps, 1),
          GemmTile::any_m,
          GemmTile::Grid::any};
}

constexpr bool absorbs(AttentionTile& earlier, const AttentionTile& tile) {
  if (earlier.rows != tile.rows || earlier.keys != tile.keys || earlier.warps != tile.warps) return false;
  earlier.least_head = lesser(earlier.least_head, tile.least_head);
  earlier.most_head = greater(earlier.most_head, tile.most_head);
  return true;
}

inline constexpr auto tiles = joined(presets::attention, tuned, derived_tile, absorbs);

void merge_tile_parts(const Stream& stream, const Arguments& a) {
  if (!a.schedule.needs_merge()) return;
  const Merge merge(a, tile::lanes);
  simt::launch<MergeKernel>(stream, merge.blocks(), merge);
}

template <int index>
struct TilePreset {
  static constexpr AttentionTile config = tiles.tiles[index];

  /// Whether a kernel is built. Past twice a thread's registers, its sums would only take long to compile.
  template <int head>
  static constexpr bool is_built =
      head >= config.least_head&& head <= config.most_head&& TileLayout<TilePreset, head>::shared_bytes <=
      platform.max_shared_bytes&& TileLayout<TilePreset, head>::sums <= 512;

  /// Calls `function` with the padded head size as a constant.
  template <class Function>
  static auto with_head(const Problem& p, Function function) {
    const int head = greater(padded_head(widest_head(p)), config.least_head);
    if (head == 64) return function(std::integral_constant<int, 64>{});
    if (head == 128) return function(std::integral_constant<int, 128>{});
    if (head == 256) return function(std::integral_constant<int, 256>{});
    return function(std::integral_constant<int, max_head_size>{});
  }

  static std::size_t shared_bytes(const Problem& p) {
    return with_head(p, [](auto head) { return +TileLayout<TilePreset, decltype(head)::value>::shared_bytes; });
  }

  template <class Kernel>
  static void launch_kernel(const Problem& p, const LaunchContext& context) {
    // Whatever their registers, 256 threads fit an SM.
    const int resident = lesser(greater(+Kernel::blocks_per_multiprocessor, 256 / Kernel::threads),
                                static_cast<int>(context.device.shared_bytes / Kernel::shared_bytes));
    const Tiling tiling{config.rows, config.keys,
                        greater(resident * context.device.multiprocessors / Kernel::blocks_a_unit, 1)};
    const Arguments a{p, Schedule::of(p, tiling, context.workspace.data)};
    simt::launch<Kernel>(context.stream, i64{a.schedule.blocks} * Kernel::blocks_a_unit, a);
    merge_tile_parts(context.stream, a);
  }

  static void launch(const Problem& p, const LaunchContext& context) {
    if (p.sequences == 0) return;
    with_head(p, [&](auto padded) {
      constexpr int head = decltype(padded)::value;
      if constexpr (is_built<head>) {
        with_half_type(p.half,
                       [&](auto half) { launch_kernel<TileKernel<decltype(half), TilePreset, head>>(p, context); });
      }
    });
  }

  static Variant variant() {
    Variant made = variant_of("tile", tiles.tiles[index]);
    made.opt_in = index >= tiles.presets;
    made.declines = [](const Problem& p) -> const char* {
      if (widest_head(p) > config.most_head) return "it is built for smaller heads";
      return with_head(p, [](auto head) { return is_built<decltype(head)::value>; })
                 ? nullptr
                 : "its sums are far more than a thread has registers for";
    };
    made.shared_bytes = TileLayout<TilePreset, config.least_head>::shared_bytes;
    made.shared_bytes_for = shared_bytes;
    made.launch = launch;
    return made;
  }
};

}  // namespace attention

template <>
std::vector<Variant> tile_variants<attention::Problem>() {
  std::vector<Variant> variants = variants_of<attention::tiles.count>(
      [](auto index) { return attention::TilePreset<decltype(index)::value>::variant(); });
  if constexpr (tile::has_async_copies) variants.insert(variants.begin(), attention::sm80_decode_variant());
  return variants;
}

}  // namespace anywarp
