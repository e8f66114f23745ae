#include <cmath>

#include "kernels/attention/hopper_decode.hpp"
#include "kernels/attention/hopper_launch.hpp"
#include "kernels/attention/tile_launch.hpp"

namespace anywarp::attention {
namespace {

constexpr bool has_clusters(const DecodeTile& config) { return !config.fp8 && config.head <= 128; }

/// The SMs that the largest cluster fills. They make one *place*.
constexpr int cluster_sms = DecodeTile::most_parts / DecodeTile::clustered_blocks;

/// In a *round*, each warp of a block takes one group of keys. The costs are fitted to timings on an H100.
Sharers decode_sharers(const DecodeTile& config, const Problem& p, const DeviceInfo& device, int places) {
  constexpr int most_parts = DecodeTile::most_parts;
  const int multiprocessors = device.multiprocessors;
  const auto units = static_cast<int>(std::clamp<i64>(i64{p.sequences} * p.kv_heads, 1, 1 << 20));
  const float rounds =
      static_cast<float>(Schedule::keys_seen(p, p.expected_keys, 1)) / static_cast<float>(group_keys * config.warps);
  if (rounds <= Sharers::one_cluster_rounds * most_parts && 2 * units * most_parts <= multiprocessors)
    return {std::clamp(static_cast<int>(std::ceil(rounds)), 1, +most_parts), 1};

  // Without a hint, keys are as a rule far fewer than the table holds, and one whole cluster takes a third less time
  // over those than several pairs. Long sequences then need nearly all places, or the clusters gather in some GPCs. A
  // tenth stay free: clusters that start as others end leave gaps, and one that finds no room costs a second wave.
  if (!p.has_key_hint && units > 1 && 2 * units * most_parts <= multiprocessors) {
    const int share = std::clamp(9 * places * most_parts / 10 / units, +most_parts, 16 * most_parts);
    return {most_parts, share / most_parts, share % most_parts, /*has_spares=*/true};
  }

  // Large clusters crowd into some GPCs, and a GPC takes only a fifth of the memory's bandwidth. So past three quarters
  // of the SMs they are pairs, until those are too many to merge.
  const auto is_sparse = [&](int blocks) { return 4 * units * blocks <= 3 * multiprocessors; };
  const auto cost = [&](int blocks, int parts) {
    // Whole clusters cannot fill every GPC.
    const int waves = ceil_div(units * blocks, parts > 2 ? multiprocessors * 10 / 11 : multiprocessors);
    const int a_round = waves > 1 ? 9 * waves : is_sparse(blocks) ? 8 : parts > 2 ? 12 : 10;
    const int clusters = blocks / parts;
    const int ends = 40 * ceil_div(waves, 2) + (clusters > 1 ? 10 + 10 * ceil_div(clusters, 8) : 0);
    return static_cast<float>(a_round) * rounds / static_cast<float>(blocks) + static_cast<float>(ends);
  };
  const i64 rows = i64{p.sequences} * p.kv_heads * most_rows(p);
  const i64 most_clusters = std::clamp<i64>(Schedule::partial_rows(p) / greater<i64>(rows, 1), 1, 16);
  const int most_blocks = std::clamp(2 * multiprocessors / units, 4, 128);
  Sharers best = Sharers::alone();
  float least = cost(1, 1);
  for (int parts = 2; parts <= most_parts; parts *= 2) {
    for (int blocks = parts; blocks <= lesser<i64>(most_blocks, most_clusters * parts); blocks += parts) {
      if (parts > 2 && !is_sparse(blocks) && (parts < most_parts || blocks <= 32)) continue;
      if (const float own = cost(blocks, parts); own < least) {
        best = {parts, blocks / parts};
        least = own;
      }
    }
  }
  return best;
}

/// Calls `function` with the index of the preset for this problem, as a constant, if there is one.
template <std::size_t preset = 0, class Function>
void with_preset(const Problem& p, Function function) {
  if constexpr (preset < std::size(presets::decode_native)) {
    const DecodeTile& config = presets::decode_native[preset];
    if (p.head_size == config.head && p.value_size == config.head && p.k_cache.format.fp8 == config.fp8)
      return function(std::integral_constant<int, preset>{});
    with_preset<preset + 1>(p, function);
  }
}

struct DecodeLaunch {
  Schedule schedule;
  Sharers sharers = Sharers::alone();
  bool is_clustered = false;

  static DecodeLaunch of(const DecodeTile& config, const Problem& p, const DeviceInfo& device, int places,
                         void* workspace) {
    const Tiling tiling{DecodeTile::rows,
                        group_keys,
                        config.blocks_per_multiprocessor * device.multiprocessors,
                        /*persistent=*/true,
                        /*merges_pairs=*/false,
                        /*start_up=*/2 * config.warps};
    if (!has_clusters(config) || has_small_pages(p)) return {Schedule::of(p, tiling, workspace)};
    Schedule schedule = Schedule::unsplit(p, tiling, workspace);
    Sharers sharers = decode_sharers(config, p, device, places);
    const int blocks = sharers.parts * sharers.clusters;
    // A block that is left alone streams five times as fast as among the others, and this form saves a launch.
    if (schedule.is_worth_dealing(p, Schedule::keys_seen(p, p.expected_keys, 1) / group_keys / blocks / 5))
      return {schedule.dealt(p, tiling)};
    schedule.blocks = sharers.lay_out(p.sequences * p.kv_heads);
    return {schedule, sharers, true};
  }

  /// For the tile tier's kernel. Work that is too short for stream-K would lose by that one's start and its merge,
  /// unless it is fp8, which both gather, and pairs of heads save it a wave.
  bool is_enough_to_stream(const Problem& p) const {
    return schedule.workers > 0 ||
           (p.k_cache.format.fp8 && pairs_heads(p) && i64{p.sequences} * p.kv_heads > schedule.resident);
  }
};

/// The tile tier's kernel, if it may be the faster: cp.async streams a batch's rows about 5% faster than TMA does, if
/// a warp takes 128 or more elements of each key.
const Variant* streaming_variant(const Problem& p) {
  static const Variant variant = sm80_decode_variant();
  const bool may_win = p.sequences > 1 && (p.head_size >= 128 || pairs_heads(p));
  return may_win && variant.declines(OpRef{&p}) == nullptr ? &variant : nullptr;
}

template <int preset>
void launch_decode(const Problem& p, const LaunchContext& context) {
  static constexpr DecodeTile config = presets::decode_native[preset];
  const int places = sm90::resident_clusters(context.stream.device(), cluster_sms);
  const DecodeLaunch own = DecodeLaunch::of(config, p, context.device, places, context.workspace.data);
  if (const Variant* other = streaming_variant(p); other != nullptr && own.is_enough_to_stream(p))
    return other->launch(OpRef{&p}, context);
  const int blocks = own.schedule.blocks;
  // Blocks of a later wave would only repeat their loads. Without clusters, it is whole rows that are prefetched.
  const bool prefetches = own.is_clustered ? blocks <= DecodeTile::clustered_blocks * context.device.multiprocessors
                                           : is_plain(p.k_cache) && is_plain(p.v_cache);
  const DecodeArguments arguments{maps_of(p, p.k_cache, p.k),
                                  maps_of(p, p.v_cache, p.v),
                                  with_held_lengths({p, own.schedule}),
                                  own.sharers,
                                  Sharers::alone(),
                                  permutes_values(p),
                                  prefetches,
                                  has_small_pages(p)};
  with_half_type(p.half, [&](auto half) {
    using Half = std::conditional_t<config.fp8, F16, decltype(half)>;
    constexpr bool clustered = has_clusters(config);
    const int cluster = own.sharers.parts;
    if (!own.is_clustered) return sm90::launch<DecodeKernel<Half, preset, false>>(context.stream, blocks, arguments);
    p.scoring.plain
        ? sm90::launch<DecodeKernel<Half, preset, clustered, clustered>>(context.stream, blocks, arguments, cluster)
        : sm90::launch<DecodeKernel<Half, preset, clustered>>(context.stream, blocks, arguments, cluster);
  });
  if (own.schedule.needs_merge()) launch_merge(context.stream, arguments.common);
}

}  // namespace

Variant decode_variant() {
  Variant variant;
  variant.name = "native.decode";
  variant.shared_bytes = DecodeKernel<F16, 0, true>::shared_bytes;
  variant.shared_bytes_for = [](const Problem& p) {
    std::size_t bytes = 0;
    with_preset(p, [&](auto preset) {
      constexpr int index = decltype(preset)::value;
      bytes = DecodeKernel<F16, index, has_clusters(presets::decode_native[index])>::shared_bytes;
    });
    const Variant* other = streaming_variant(p);
    return other != nullptr ? std::max(bytes, other->shared_bytes_of(&p)) : bytes;
  };
  variant.declines = [](const Problem& p) {
    const char* reason = "it takes paged attention, with keys and values of 64, 128 or 256";
    if (!p.encoder) with_preset(p, [&](auto /*preset*/) { reason = reason_to_decline(p); });
    return reason;
  };
  variant.suits = [](const Problem& p, const DeviceInfo& /*device*/) { return likely_rows(p) <= DecodeTile::rows; };
  variant.workspace_bytes = Schedule::workspace_bytes;
  variant.uses_workspace = [](const Problem& p, const DeviceInfo& device) {
    bool uses = false;
    with_preset(p, [&](int preset) {
      if (p.sequences == 0) return;
      const int most_places = device.multiprocessors / cluster_sms;
      const DecodeLaunch own = DecodeLaunch::of(presets::decode_native[preset], p, device, most_places, nullptr);
      uses = own.sharers.members() > 1 || own.schedule.needs_merge() || own.is_enough_to_stream(p);
    });
    return uses;
  };
  variant.launch = [](const Problem& p, const LaunchContext& context) {
    if (p.sequences > 0) with_preset(p, [&](auto preset) { launch_decode<decltype(preset)::value>(p, context); });
  };
  return variant;
}

}  // namespace anywarp::attention
