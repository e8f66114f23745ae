#include "kernels/attention/tile_kernel.hpp"
#include "kernels/attention/variants.hpp"
#include "presets.hpp"

namespace anywarp {
namespace attention {

template <int index>
struct TilePreset {
  static constexpr AttentionTile config = presets::attention[index];

  /// Calls `function` with the padded head size as a constant.
  template <class Function>
  static auto with_head(const Problem& p, Function function) {
    const int head = padded_head(config, p);
    if (head == 64) return function(std::integral_constant<int, 64>{});
    if (head == 128) return function(std::integral_constant<int, 128>{});
    return function(std::integral_constant<int, 256>{});
  }

  static std::size_t shared_bytes(const Problem& p) {
    return with_head(p, [](auto head) { return +TileLayout<TilePreset, decltype(head)::value>::shared_bytes; });
  }

  template <class Kernel>
  static void launch_kernel(const Problem& p, const LaunchContext& context) {
    const int resident = lesser(+Kernel::blocks_per_multiprocessor,
                                static_cast<int>(context.device.shared_bytes / Kernel::shared_bytes));
    const Arguments a{p, Schedule::of(p, config.rows, config.keys, resident * context.device.multiprocessors,
                                      context.workspace.data)};
    simt::launch<Kernel>(context.stream, a.schedule.units(p), a);
    if (a.schedule.parts > 1) simt::launch<MergeKernel>(context.stream, Merge::blocks(a), a);
  }

  static void launch(const Problem& p, const LaunchContext& context) {
    if (p.sequences == 0) return;
    with_head(p, [&](auto padded) {
      constexpr int head = decltype(padded)::value;
      if constexpr (head >= config.least_head && head <= config.most_head) {
        with_half_type(p.half,
                       [&](auto half) { launch_kernel<TileKernel<decltype(half), TilePreset, head>>(p, context); });
      }
    });
  }

  static Variant variant() {
    Variant made = variant_of("tile", presets::attention[index]);
    made.shared_bytes = TileLayout<TilePreset, config.least_head>::shared_bytes;
    made.shared_bytes_for = shared_bytes;
    made.launch = launch;
    return made;
  }
};

}  // namespace attention

template <>
std::vector<Variant> tile_variants<attention::Problem>() {
  return variants_of<std::size(presets::attention)>(
      [](auto index) { return attention::TilePreset<decltype(index)::value>::variant(); });
}

}  // namespace anywarp
