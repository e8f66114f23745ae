#pragma once

// The wgmma kernel's variants. Each preset is instantiated in one of the files that include this.

#include <array>

#include "kernels/attention/hopper_kernel.hpp"
#include "kernels/attention/hopper_launch.hpp"

namespace anywarp::attention {

template <int preset>
class WgmmaVariant {
  static constexpr AttentionTile config = presets::attention_native[preset];
  static constexpr bool for_mla = config.least_head == max_head_size;
  /// Converting it takes a whole warpgroup of producers.
  static constexpr bool takes_fp8 = config.rows == 128;

 public:
  static Variant make() {
    Variant variant = variant_of("native", presets::attention_native[preset]);
    variant.shared_bytes = HopperLayout<preset, config.least_head, false>::shared_bytes;
    variant.shared_bytes_for = [](const Problem& p) {
      int bytes = 0;
      with_layout(p, [&](auto layout) { bytes = decltype(layout)::shared_bytes; });
      return bytes;
    };
    variant.suits = [alone = variant.suits](const Problem& p, const DeviceInfo& device) {
      // Fewer rows would leave most of a wgmma idle, and `tile.decode` takes them.
      if (for_mla) return i64{p.tokens} * p.group > i64{p.sequences} * config.rows / 4;
      if (p.k_cache.format.fp8 || is_mixed(p)) return true;
      // With keys enough to share out, pairs of blocks fill the card on half the units.
      DeviceInfo pairs = device;
      if (!p.encoder && lesser(p.expected_keys, p.behind) >= 4 * config.keys) pairs.multiprocessors /= 2;
      return alone(OpRef{&p}, pairs);
    };
    variant.uses_workspace = [](const Problem& p, const DeviceInfo& device) {
      if (p.sequences == 0) return false;
      const Schedule schedule = schedule_of(p, device, nullptr);
      return (schedule.needs_merge() || schedule.merges_late) && !is_paired(p, schedule);
    };
    variant.declines = declines;
    variant.launch = launch;
    return variant;
  }

 private:
  /// Whether a chunk of prefill may lie among the decodes. It then needs the tall tile, whatever the mean rows are.
  static bool is_mixed(const Problem& p) {
    const i64 most_rows = i64{lesser(p.expected_tokens, p.tokens - p.sequences + 1)} * p.group;
    return !p.encoder && p.sequences > 1 && most_rows > 4 * config.rows &&
           lesser(p.expected_keys, p.behind) >= 16 * config.keys;
  }

  static const char* declines(const Problem& p) {
    if (for_mla) {
      if (!is_mla(p))
        return "it takes MLA: a cache that holds the new tokens, and keys of 576 whose first 512 are the values";
    } else if (p.value_size != p.head_size ||
               p.head_size != std::clamp(padded_head(p.head_size), +config.least_head, +config.most_head)) {
      return config.most_head == 256 ? "it takes keys and values of 256" : "it takes keys and values of 64 or 128";
    }
    if (p.k_cache.format.fp8 && !takes_fp8) return "it takes a cache of halves";
    if (config.least_head > 128 && p.values_run_along_tokens) return "it takes the nhd and hnd layouts";
    if (has_small_pages(p)) {
      for (const VectorSteps& steps : steps_of(p))
        if (!steps.reaches) return "it counts the steps between gathered keys in 31 bits";
    }
    return reason_to_decline(p);
  }

  static std::array<VectorSteps, 4> steps_of(const Problem& p) {
    return {VectorSteps::of(p.k, p.tokens, 1), VectorSteps::of(p.v, p.tokens, 1),
            VectorSteps::of(p.k_cache, p.page_size, p.pages), VectorSteps::of(p.v_cache, p.page_size, p.pages)};
  }

  template <class Function>
  static void with_layout(const Problem& p, Function function) {
    const auto with_head = [&](auto fp8) {
      constexpr bool is_fp8 = decltype(fp8)::value;
      p.head_size == config.least_head ? function(HopperLayout<preset, config.least_head, is_fp8>{})
                                       : function(HopperLayout<preset, config.most_head, is_fp8>{});
    };
    p.k_cache.format.fp8 ? with_head(std::bool_constant<takes_fp8>{}) : with_head(std::false_type{});
  }

  static bool may_pair(const Problem& p) {
    return merges_pairs(presets::attention_native[preset], p.k_cache.format.fp8);
  }
  static bool is_paired(const Problem& p, const Schedule& schedule) { return may_pair(p) && schedule.parts == 2; }

  static Schedule schedule_of(const Problem& p, const DeviceInfo& device, void* workspace) {
    const int start_up = for_mla ? 4 : 2;
    Schedule schedule = Schedule::of(p,
                                     {config.rows, config.keys, device.multiprocessors, /*persistent=*/true,
                                      may_pair(p), start_up, /*has_bands=*/true},
                                     workspace);
    if (is_paired(p, schedule)) schedule.blocks = schedule.units(p);
    // One SM then reads all of a tile's parts, so those must be few.
    schedule.merges_late = config.rows == 128 && schedule.workers > 0 && schedule.workers <= Tally::most &&
                           schedule.workers / p.kv_heads * p.value_size <= 36 * 128 && schedule.is_mostly_prefill(p);
    return schedule;
  }

  static void launch(const Problem& p, const LaunchContext& context) {
    if (p.sequences == 0) return;
    const Schedule schedule = schedule_of(p, context.device, context.workspace.data);
    HopperArguments arguments{maps_of(p, p.k_cache, p.k),
                              maps_of(p, p.v_cache, p.v),
                              {p, schedule},
                              is_paired(p, schedule),
                              permutes_values(p),
                              has_small_pages(p),
                              {}};
    if (arguments.gathers) std::copy_n(steps_of(p).begin(), 4, arguments.gathered);
    const bool is_lean = schedule.workers == 0 && !arguments.gathers && !p.has_gate;
    with_layout(p, [&](auto layout) {
      using Whole = decltype(layout);
      // Forms are built only where they gain. One consumer has registers to spare.
      constexpr Form plain = Whole::consumers == 2 ? Form::plain : Form::whole;
      using Plain = HopperLayout<preset, Whole::head, Whole::fp8, plain>;
      using Lean = HopperLayout<preset, Whole::head, Whole::fp8, Whole::takes_split ? Form::lean : plain>;
      with_half_type(p.half, [&](auto half) {
        using Half = std::conditional_t<Whole::fp8, F16, decltype(half)>;
        const auto launch_form = [&](auto form) {
          sm90::launch<HopperKernel<Half, decltype(form)>>(context.stream, schedule.blocks, arguments,
                                                           arguments.paired ? 2 : 1);
        };
        if (!p.scoring.plain) return launch_form(Whole{});
        is_lean ? launch_form(Lean{}) : launch_form(Plain{});
      });
    });
    if (schedule.needs_merge() && !arguments.paired) launch_merge(context.stream, arguments.common);
  }
};

/// Those for heads past 128.
std::vector<Variant> wide_variants();

}  // namespace anywarp::attention
