#include <utility>

#include "kernels/attention/hopper_encoder.hpp"
#include "kernels/attention/hopper_launch.hpp"

namespace anywarp::attention {
namespace {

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

std::vector<Variant> encoder_variants() {
  return variants_of<std::size(presets::encoder_native)>(
      [](auto index) { return encoder_variant<decltype(index)::value>(); });
}

}  // namespace anywarp::attention
