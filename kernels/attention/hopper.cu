#include <algorithm>
#include <cmath>
#include <utility>

#include "kernels/attention/hopper_decode.hpp"
#include "kernels/attention/hopper_encoder.hpp"
#include "kernels/attention/hopper_kernel.hpp"
#include "kernels/attention/variants.hpp"

namespace anywarp {
namespace attention {
namespace {

bool permutes_values(const Problem& p) {
  return p.values_run_along_tokens && p.page_size == group_keys && p.v_cache.format.element_pitch == 2 * group_keys;
}

/// Of the vectors in `pages` pages of `slots` slots.
sm90::MapShape map_shape(const Problem& p, const HeadVectors& vectors, int slots, int pages) {
  const auto wide = [](i64 value) { return static_cast<std::uint64_t>(value); };
  // An axis of one element may have any stride, so it is given one that the copy engine accepts.
  const auto pitch = [&](i64 bytes, int extent) { return wide(extent > 1 ? bytes : 16); };
  sm90::MapShape shape{
      vectors.data,
      4,
      {wide(p.head_size), wide(slots), wide(p.kv_heads), wide(pages)},
      {pitch(vectors.slot_pitch, slots), pitch(vectors.head_pitch, p.kv_heads), pitch(vectors.page_pitch, pages)},
      2,
      group_keys,
      sm90::box_row_bytes,
      /*swizzled=*/true};
  const auto set_rows = [&](i64 elements, int rows, i64 row_pitch, int box_bytes) {
    shape.extents[0] = wide(elements);
    shape.extents[1] = shape.box_rows = rows;
    shape.pitches[0] = wide(row_pitch);
    shape.box_bytes = box_bytes;
  };
  if (p.values_run_along_tokens && &vectors == &p.k_cache) {
    set_rows(8 * i64{slots}, p.pieces(), vectors.format.chunk_pitch, sm90::box_row_bytes);
    shape.swizzled = false;
  } else if (permutes_values(p) && &vectors == &p.v_cache) {
    set_rows(64, p.head_size / 4, sm90::box_row_bytes, sm90::box_row_bytes);
  } else if (p.values_run_along_tokens && &vectors == &p.v_cache) {
    set_rows(slots, p.head_size, vectors.format.element_pitch, 2 * group_keys);
  }
  return shape;
}

bool has_cache(const Problem& p) { return !p.encoder && p.pages > 0; }
sm90::MapShape cached_shape(const Problem& p, const HeadVectors& cache) {
  return map_shape(p, cache, p.page_size, p.pages);
}
sm90::MapShape fresh_shape(const Problem& p, const HeadVectors& fresh) {
  return map_shape(p, fresh, p.tokens, p.encoder ? int{p.sequences} : 1);
}

VectorMaps maps_of(const Problem& p, const HeadVectors& cache, const HeadVectors& fresh) {
  return {has_cache(p) ? sm90::encode_map(cached_shape(p, cache)) : sm90::TensorMap{},
          p.has_new_keys ? sm90::encode_map(fresh_shape(p, fresh)) : sm90::TensorMap{}};
}

bool ascends(const sm90::MapShape& shape) {
  return std::all_of(std::begin(shape.pitches), std::end(shape.pitches),
                     [](std::uint64_t pitch) { return pitch > 0 && pitch < std::uint64_t{1} << 40; });
}

constexpr const char* rows_must_ascend = "the copy engine needs rows that ascend in steps of 16 bytes";

const char* reason_to_decline(const Problem& p) {
  if (p.head_size != 64 && p.head_size != 128) return "it takes head sizes of 64 and 128";
  if (!p.encoder && (p.k_cache.format.fp8 || p.page_size % 16 != 0)) {
    return "it takes a cache of halves, in pages of a multiple of 16 tokens";
  }
  const bool new_mapped = !p.has_new_keys || (p.k.format.packed && p.v.format.packed && ascends(fresh_shape(p, p.k)) &&
                                              ascends(fresh_shape(p, p.v)));
  const bool in_order = p.values_run_along_tokens ? p.k_cache.slot_pitch == 16
                                                  : p.v_cache.format.packed && p.k_cache.format.chunk_pitch == 16;
  const bool cache_mapped =
      !has_cache(p) || (p.k_cache.format.packed && in_order && ascends(cached_shape(p, p.k_cache)) &&
                        ascends(cached_shape(p, p.v_cache)));
  return p.q.format.packed && p.out.format.packed && new_mapped && cache_mapped ? nullptr : rows_must_ascend;
}

constexpr bool merges_pairs(const AttentionTile& config) { return config.rows == 128; }

Schedule schedule_of(const AttentionTile& config, const Problem& p, const DeviceInfo& device, void* workspace) {
  return Schedule::of(p, config.rows, config.keys, device.multiprocessors, workspace, merges_pairs(config));
}

template <int preset>
void launch(const Problem& p, const LaunchContext& context) {
  if (p.sequences == 0) return;
  constexpr AttentionTile config = presets::attention_native[preset];
  const int multiprocessors = context.device.multiprocessors;
  const Arguments a{p, schedule_of(config, p, context.device, context.workspace.data)};
  const auto units = static_cast<int>(a.schedule.units(p));
  const bool paired = merges_pairs(config) && a.schedule.parts == 2;
  const HopperArguments arguments{maps_of(p, p.k_cache, p.k),
                                  maps_of(p, p.v_cache, p.v),
                                  a,
                                  units,
                                  paired ? units : lesser(units, multiprocessors),
                                  i64{p.expected_tokens} * p.group <= config.rows,
                                  paired,
                                  permutes_values(p)};
  with_half_type(p.half, [&](auto half) {
    const int cluster = paired ? 2 : 1;
    p.head_size == 64
        ? sm90::launch<HopperKernel<decltype(half), preset, 64>>(context.stream, arguments.blocks, arguments, cluster)
        : sm90::launch<HopperKernel<decltype(half), preset, 128>>(context.stream, arguments.blocks, arguments, cluster);
  });
  if (a.schedule.parts > 1 && !paired)
    sm90::launch<HopperMergeKernel>(context.stream, static_cast<int>(Merge::blocks(a)), a);
}

/// In a *round*, each warp of a block takes one group of keys. The costs are fitted to timings on an H100.
Sharers decode_sharers(const Problem& p, const DeviceInfo& device) {
  constexpr int most_parts = DecodeTile::most_parts;
  const int multiprocessors = device.multiprocessors;
  const auto units = static_cast<int>(std::clamp<i64>(i64{p.sequences} * p.kv_heads, 1, 1 << 20));
  const float rounds =
      static_cast<float>(lesser(p.expected_keys, p.behind + 1)) / (group_keys * presets::decode_native.warps);
  if (rounds <= 3 * most_parts && 2 * units * most_parts <= multiprocessors)
    return {std::clamp(static_cast<int>(std::ceil(rounds)), 1, +most_parts), 1};

  // Large clusters crowd into some groups of multiprocessors, and a group takes only a fifth of the memory's bandwidth.
  // So they are pairs, until those are too many to merge.
  const auto parts_of = [](int blocks) { return blocks > 32 ? +most_parts : lesser(blocks, 2); };
  const auto cost = [&](int blocks) {
    const int waves = ceil_div(units * blocks, multiprocessors);
    const int a_round = waves > 1 ? 9 * waves : 5 * units * blocks > 3 * multiprocessors ? 10 : 8;
    const int clusters = blocks / parts_of(blocks);
    const int ends = 40 * ceil_div(waves, 2) + (clusters > 1 ? 10 + 10 * ceil_div(clusters, 8) : 0);
    return static_cast<float>(a_round) * rounds / static_cast<float>(blocks) + static_cast<float>(ends);
  };
  const i64 rows = i64{p.sequences} * p.kv_heads * most_rows(p);
  const i64 most_clusters = greater<i64>(Schedule::partial_rows(p) / greater<i64>(rows, 1), 1);
  int best = 1;
  float least = cost(1);
  for (int blocks = 2; blocks <= std::clamp(2 * multiprocessors / units, 4, 128); blocks += parts_of(blocks + 1)) {
    if (const float own = cost(blocks); own < least && blocks <= most_clusters * parts_of(blocks)) {
      best = blocks;
      least = own;
    }
  }
  return {parts_of(best), best / parts_of(best)};
}

void launch_decode(const Problem& p, const LaunchContext& context) {
  if (p.sequences == 0) return;
  const Sharers sharers = decode_sharers(p, context.device);
  const Arguments a{p, {DecodeTile::rows, group_keys, p.sequences, 1, static_cast<float*>(context.workspace.data)}};
  const int blocks = static_cast<int>(a.schedule.units(p)) * sharers.parts * sharers.clusters;
  // Blocks of a later wave would only repeat their loads.
  const bool prefetches = blocks <= presets::decode_native.blocks_per_multiprocessor * context.device.multiprocessors;
  const DecodeArguments arguments{
      maps_of(p, p.k_cache, p.k), maps_of(p, p.v_cache, p.v), a, sharers, {1, 1}, permutes_values(p), prefetches};
  with_half_type(p.half, [&](auto half) {
    p.head_size == 64
        ? sm90::launch<DecodeKernel<decltype(half), 64>>(context.stream, blocks, arguments, sharers.parts)
        : sm90::launch<DecodeKernel<decltype(half), 128>>(context.stream, blocks, arguments, sharers.parts);
  });
}

Variant decode_variant() {
  Variant variant;
  variant.name = "native.decode";
  variant.shared_bytes = DecodeKernel<F16, 64>::shared_bytes;
  variant.shared_bytes_for = [](const Problem& p) {
    return p.head_size == 64 ? +DecodeKernel<F16, 64>::shared_bytes : +DecodeKernel<F16, 128>::shared_bytes;
  };
  variant.declines = [](const Problem& p) { return p.encoder ? "it takes paged attention" : reason_to_decline(p); };
  variant.suits = [](const Problem& p, const DeviceInfo& /*device*/) {
    return i64{lesser(p.expected_tokens, p.tokens - p.sequences + 1)} * p.group <= DecodeTile::rows;
  };
  variant.workspace_bytes = Schedule::workspace_bytes;
  variant.uses_workspace = [](const Problem& p, const DeviceInfo& device) {
    return p.sequences > 0 && decode_sharers(p, device).clusters > 1;
  };
  variant.launch = launch_decode;
  return variant;
}

/// A matrix for each sequence, whose rows hold all heads.
sm90::MapShape encoder_output_shape(const Problem& p) {
  sm90::MapShape shape = fresh_shape(p, p.out);
  shape.rank = 3;
  shape.extents[0] *= shape.extents[2];
  shape.extents[2] = std::exchange(shape.extents[3], 1);
  shape.pitches[1] = shape.pitches[2];
  return shape;
}

i64 encoder_blocks(const EncoderTile& tile, const Problem& p) {
  return i64{p.sequences} * p.kv_heads * ceil_div(p.tokens, tile.rows);
}

template <int preset>
Variant encoder_variant() {
  static constexpr const EncoderTile& tile = presets::encoder_native[preset];
  Variant variant;
  variant.name = "native.encoder.bm_" + std::to_string(tile.rows);
  variant.shared_bytes = EncoderKernel<F16, preset>::shared_bytes;
  variant.declines = [](const Problem& p) -> const char* {
    if (!p.encoder || p.head_size != EncoderTile::head_size || !p.scoring.plain) {
      return "it takes the encoder, with a head size of 64 and a positive scale";
    }
    if (p.tokens > max_length / 2 || encoder_blocks(tile, p) > INT32_MAX)
      return "it counts tokens and tiles in 32 bits";
    if (!ascends(encoder_output_shape(p))) return rows_must_ascend;
    return reason_to_decline(p);
  };
  variant.suits = [](const Problem& p, const DeviceInfo& device) {
    return tile.grid == GemmTile::Grid::any ||
           (2 * p.tokens > tile.rows &&
            encoder_blocks(tile, p) > tile.blocks_per_multiprocessor * device.multiprocessors);
  };
  variant.launch = [](const Problem& p, const LaunchContext& context) {
    if (encoder_blocks(tile, p) == 0) return;
    const auto map = [&](const HeadVectors& vectors) {
      sm90::MapShape shape = fresh_shape(p, vectors);
      shape.box_rows = EncoderTile::box_rows;
      return sm90::encode_map(shape);
    };
    static_assert(EncoderKernel<F16, preset>::Output::box_rows == group_keys);
    const EncoderArguments arguments{map(p.q),   map(p.k),
                                     map(p.v),   sm90::encode_map(encoder_output_shape(p)),
                                     p.seq_len,  ceil_div(p.tokens, tile.rows),
                                     p.kv_heads, p.tokens,
                                     p.behind,   p.scoring.rate};
    with_half_type(p.half, [&](auto half) {
      sm90::launch<EncoderKernel<decltype(half), preset>>(context.stream, static_cast<int>(encoder_blocks(tile, p)),
                                                          arguments);
    });
  };
  return variant;
}

}  // namespace
}  // namespace attention

template <>
std::vector<Variant> native_variants<attention::Problem>() {
  using namespace attention;
  std::vector<Variant> variants = variants_of<std::size(presets::encoder_native)>(
      [](auto index) { return encoder_variant<decltype(index)::value>(); });
  const std::vector<Variant> general = variants_of<std::size(presets::attention_native)>([](auto index) {
    constexpr int preset = decltype(index)::value;
    Variant variant = variant_of("native", presets::attention_native[preset]);
    variant.shared_bytes = HopperKernel<F16, preset, 64>::shared_bytes;
    variant.shared_bytes_for = [](const Problem& p) {
      return p.head_size == 64 ? +HopperKernel<F16, preset, 64>::shared_bytes
                               : +HopperKernel<F16, preset, 128>::shared_bytes;
    };
    // With keys enough to share out, pairs of blocks fill the card on half the units.
    variant.suits = [alone = variant.suits](const Problem& p, const DeviceInfo& device) {
      DeviceInfo pairs = device;
      if (!p.encoder && lesser(p.expected_keys, p.behind) >= 4 * HopperTile<64>::keys) pairs.multiprocessors /= 2;
      return alone(OpRef{&p}, pairs);
    };
    variant.uses_workspace = [](const Problem& p, const DeviceInfo& device) {
      const AttentionTile& config = presets::attention_native[preset];
      return p.sequences > 0 && schedule_of(config, p, device, nullptr).parts > (merges_pairs(config) ? 2 : 1);
    };
    variant.declines = reason_to_decline;
    variant.launch = launch<preset>;
    return variant;
  });
  variants.push_back(decode_variant());
  variants.insert(variants.end(), general.begin(), general.end());
  return variants;
}

}  // namespace anywarp
