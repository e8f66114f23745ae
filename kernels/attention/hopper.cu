#include "kernels/attention/hopper_kernel.hpp"
#include "kernels/attention/variants.hpp"

namespace anywarp {
namespace attention {
namespace {

const char* reason_to_decline(const Problem& p) {
  if (p.head_size != 64 && p.head_size != 128) return "it takes head sizes of 64 and 128";
  if (!p.encoder && (p.k_cache.format.fp8 || p.page_size % 16 != 0)) {
    return "it takes a cache of halves, in pages of a multiple of 16 tokens";
  }
  const bool new_aligned = !p.has_new_keys || (p.k.format.packed && p.v.format.packed);
  const bool cache_aligned =
      p.encoder || (p.k_cache.format.packed && (p.v_cache.format.packed || p.values_run_along_tokens));
  return p.q.format.packed && new_aligned && cache_aligned ? nullptr : "it needs rows that start on 16 bytes";
}

template <int preset>
void launch(const Problem& p, const LaunchContext& context) {
  if (p.sequences == 0) return;
  constexpr AttentionTile config = presets::attention_native[preset];
  const Arguments a{p,
                    Schedule::of(p, config.rows, config.keys, context.device.multiprocessors, context.workspace.data)};
  const auto units = static_cast<int>(a.schedule.units(p));
  const HopperArguments arguments{a, units, lesser(units, context.device.multiprocessors)};
  with_half_type(p.half, [&](auto half) {
    if (p.head_size == 64) {
      sm90::launch<HopperKernel<decltype(half), preset, 64>>(context.stream, arguments.blocks, arguments);
    } else {
      sm90::launch<HopperKernel<decltype(half), preset, 128>>(context.stream, arguments.blocks, arguments);
    }
  });
  if (a.schedule.parts > 1) sm90::launch<HopperMergeKernel>(context.stream, static_cast<int>(Merge::blocks(a)), a);
}

}  // namespace
}  // namespace attention

template <>
std::vector<Variant> native_variants<attention::Problem>() {
  using namespace attention;
  return variants_of<std::size(presets::attention_native)>([](auto index) {
    constexpr int preset = decltype(index)::value;
    Variant variant = variant_of("native", presets::attention_native[preset]);
    variant.opt_in = true;  // It has run in the emulator, and not yet on the chip.
    variant.shared_bytes = HopperKernel<F16, preset, 64>::shared_bytes;
    variant.shared_bytes_for = [](const Problem& p) {
      return p.head_size == 64 ? +HopperKernel<F16, preset, 64>::shared_bytes
                               : +HopperKernel<F16, preset, 128>::shared_bytes;
    };
    variant.declines = reason_to_decline;
    variant.launch = launch<preset>;
    return variant;
  });
}

}  // namespace anywarp
