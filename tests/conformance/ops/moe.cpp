#include <anywarp/moe.hpp>

#include "core/fail.hpp"
#include "tests/conformance/ops/moe_problem.hpp"
#include "tests/conformance/pairwise.hpp"

namespace anywarp::conformance {
namespace {

using Sizes = MoeData::Sizes;
using Format = std::optional<WeightFormat>;
constexpr DType f16 = DType::f16, bf16 = DType::bf16, f32 = DType::f32;
constexpr Sizes small{3, 4, 3, 32, 16};

Case named(std::string name, const std::function<MoeData()>& make, Drill drill = {}, Suite suite = Suite::quick) {
  return {std::move(name), &Moe::operation(), [=] { return make().problem(); }, suite, std::move(drill)};
}

MoeData with_ids(const std::vector<double>& ids, i64 first_expert = 0, DType type = DType::i32) {
  MoeData data = MoeData::random(bf16, small);
  data.ids = Array::generate(type, data.ids.shape(), [&](i64 i) { return ids[i % ids.size()]; });
  data.first_expert = first_expert;
  for (i64 i = 0; i < data.ids.elements(); ++i) {
    const double expert = data.ids.get(i) - static_cast<double>(first_expert);
    if (expert < 0 || expert >= small.experts) data.weights.set(i, NAN);
  }
  return data;
}

MoeData with_nan_token() {
  const MoeData data = MoeData::random(bf16, small);
  data.x.set(small.hidden + 5, NAN);
  return data;
}

/// Every format at every kind of size, with the other arguments varied pairwise.
Case mixed(Pairwise& choices, const Format& format, Sizes sizes, Suite suite) {
  const DType half = choices.pick({bf16, f16}), index = choices.pick({DType::i32, DType::i64});
  const std::string activation = choices.pick({"silu", "swiglu_oai", "gelu", "gelu_tanh"});
  const bool biases = choices.flip(), zeros = choices.flip(), channel_scales = choices.flip(),
             half_weights = choices.flip();
  const int shared = choices.choose(3), first_expert = choices.pick({0, 1});
  const auto make = [=] {
    MoeData data = MoeData::random(half, sizes, format);
    data.for_each_matrix([&](QuantGemmData& matrix, std::uint64_t seed) {
      const Dims rows{matrix.w.shape()[0]};
      if (biases) matrix.epilogue.bias = normal_array(half_weights ? half : f32, rows, seed, 1);
      if (format && channel_scales) matrix.epilogue.channel_scale = normal_array(f32, rows, seed + 1000, 1);
      if (!format || !zeros || !format->is_integer()) return;
      matrix.draw_zeros();
      matrix.zero.set(static_cast<i64>(seed) % matrix.zero.elements(), 5);
    });
    data.ids = Array::generate(index, data.ids.shape(), [ids = data.ids](i64 i) { return ids.get(i); });
    if (half_weights) data.weights = normal_array(half, data.weights.shape(), 2, 0.25);
    if (shared > 0) data.shared = normal_array(half, data.x.shape(), 3, 4);
    if (shared > 1) data.shared_gate = normal_array(half_weights ? half : f32, {sizes.tokens}, 4, 2);
    data.activation = activation;
    data.limit = 1.5;
    data.first_expert = first_expert;
    Dice dice(sizes.tokens + sizes.hidden);
    data.x_place = random_placement(dice, data.x.shape(), sizes.hidden % 8 == 0 ? 8 : 1);
    data.out_place = random_placement(dice, data.x.shape(), sizes.hidden % 8 == 0 ? 8 : 1);
    data.ids_place = random_placement(dice, data.ids.shape(), 1);
    return data;
  };
  Case made = named(fmt::format("mixed.{}.t{}.e{}.hidden{}.width{}.{}.{}", format ? format->name() : "half",
                                sizes.tokens, sizes.experts, sizes.hidden, sizes.width, to_string(half), activation),
                    make, {}, suite);
  made.large = sizes.tokens * sizes.top_k * sizes.hidden * sizes.width > 1 << 24;
  return made;
}

/// Scales that f16 cannot apply before the MMA, and that differ from each group to the next.
Case with_tiny_scales(WeightFormat format) {
  return named(fmt::format("tiny_scales.{}", format.name()), [=] {
    const MoeData data = MoeData::random(f16, {3, 2, 1, 288, 32}, format);
    for (i64 i = 0; i < data.x.elements(); ++i) data.x.set(i, data.x.get(i) * 0x1p13);
    for (const QuantGemmData& matrix : data.up) {
      for (i64 i = 0; i < matrix.scale.elements(); ++i) {
        const double stored = matrix.scale.get(i);  // MXFP4's is an exponent.
        const int shift = -12 - static_cast<int>(i % 3);
        matrix.scale.set(i, matrix.scale.dtype() == DType::e8m0 ? stored + shift : std::ldexp(stored, shift));
      }
    }
    return data;
  });
}

/// The skinny GEMM has a step of its own for fp4 in bf16. With a `largest` exponent, the scales of the first GEMM
/// range up to that.
Case with_fp4(const char* name, WeightFormat format, const std::string& activation, std::optional<int> largest = {}) {
  return named(fmt::format("{}.{}", name, format.name()), [=] {
    MoeData data = MoeData::random(bf16, {3, 2, 1, 288, 64}, format);
    data.activation = activation;
    data.for_each_matrix([](QuantGemmData& matrix, std::uint64_t seed) {
      matrix.epilogue.bias = normal_array(f32, {matrix.w.shape()[0]}, seed, 1);
    });
    if (!largest) return data;
    for (i64 i = 0; i < data.x.elements(); ++i) data.x.set(i, std::ldexp(data.x.get(i), -*largest - 4));
    for (QuantGemmData& matrix : data.up) {
      matrix.set_scales(
          f32, [&](i64 row, i64 group) { return std::ldexp(1, *largest - static_cast<int>((row + group) % 4)); });
    }
    return data;
  });
}

/// The pipelined GEMV lays a token's experts end to end, and here its pieces straddle them. With so many pairs, each
/// block has several batches.
Case with_straddled_experts(DType half, const Format& format, i64 top_k) {
  return named(fmt::format("straddled_experts.{}.top{}", format ? format->name() : "half", top_k), [=] {
    const bool is_int4 = format && format->bits() == 4;
    MoeData data = MoeData::random(half, {18 / top_k, 6, top_k, 256, is_int4 ? 384 : 192}, format);
    if (is_int4) data.for_each_matrix([](QuantGemmData& matrix, std::uint64_t /*seed*/) { matrix.draw_zeros(); });
    data.ids.set(1, -1);
    data.weights.set(1, NAN);
    if (top_k > 1) return data;
    data.for_each_matrix([](QuantGemmData& matrix, std::uint64_t seed) {
      matrix.epilogue.bias = normal_array(f32, {matrix.w.shape()[0]}, seed, 1);
    });
    return data;
  });
}

Case with_fp8_activations(DType half, Sizes sizes, const std::string& activation, Suite suite = Suite::quick) {
  const auto make = [=] {
    MoeData data = MoeData::random(half, sizes, WeightFormat{DType::fp8, 128});
    data.for_each_matrix([&](QuantGemmData& matrix, std::uint64_t seed) {
      if (half == f16) matrix.epilogue.bias = normal_array(f32, {matrix.w.shape()[0]}, seed, 1);
    });
    data.ids.set(1, -1);
    data.activation = activation;
    data.fp8_activations = true;
    return data;
  };
  Case made =
      named(fmt::format("fp8_activations.t{}.{}.{}", sizes.tokens, to_string(half), activation), make, {}, suite);
  made.large = suite == Suite::full;
  return made;
}

}  // namespace

Family moe_family() {
  const auto sized = [](Sizes sizes) { return [=] { return MoeData::random(bf16, sizes); }; };
  Family family;
  family.cases = {
      named("absent_experts",
            [] {
              return with_ids({-1, 2, 0}, 2);
            }),
      named("no_live_expert",
            [] {
              return with_ids({-1, 4, INT32_MAX, INT32_MIN});
            }),
      named("ids_past_32_bits",
            [] {
              return with_ids({0x1p32 + 1, 3, -0x1p32, 0x1p31}, 0, DType::i64);
            }),
      named("repeated_ids", [] { return with_ids({1}); }),
      named("graph_replays_with_new_ids", sized(small),
            {0, 0, true,
             [] {
               return with_ids({3, -1, 3, 0}).problem();
             }}),
      named("nan_stays_in_its_token", sized(small), {0, 0, false, [] { return with_nan_token().problem(); }}),
      named("threads_and_streams", sized({1, 2, 1, 16, 8}), {8, 1}),
      named("no_tokens", sized({0, 2, 1, 16, 8})),
      named("no_choices", sized({2, 2, 0, 16, 8})),
      named("no_width", sized({2, 2, 1, 16, 0})),
      with_fp8_activations(bf16, {3, 4, 3, 256, 128}, "silu"),
      with_fp8_activations(f16, {45, 2, 2, 128, 128}, "swiglu_oai"),
      with_fp8_activations(bf16, {1501, 9, 3, 1024, 384}, "gelu", Suite::full),
      with_tiny_scales({DType::u8, 32}),
      with_tiny_scales({DType::i8, 32}),
      with_tiny_scales(mxfp4),
      with_fp4("nibble_order", mxfp4, "swiglu_oai"),
      with_fp4("nibble_order", nvfp4, "silu"),
      with_fp4("scales_up_to_64", mxfp4, "silu", 6),
      with_fp4("scales_past_64", mxfp4, "silu", 7),
      with_fp4("scales_up_to_256", nvfp4, "silu", 8),
      with_straddled_experts(f16, {}, 6),
      with_straddled_experts(bf16, WeightFormat{DType::fp8, 128}, 3),
      with_straddled_experts(bf16, WeightFormat{DType::i8, 0}, 1),
      with_straddled_experts(f16, WeightFormat{DType::u8, 128}, 3),
      named("warps_split_k",
            [] {
              return MoeData::random(bf16, {2, 2, 1, 1568, 32}, WeightFormat{DType::u8, 128});
            }),
      // Hopper gathers narrow experts' rows, in stages of several boxes, and copies wide ones'.
      named("narrow_experts",
            [] {
              return MoeData::random(bf16, {70, 4, 2, 288, 32}, WeightFormat{DType::u8, 32});
            }),
      named("wide_experts",
            [] {
              return MoeData::random(f16, {9, 2, 2, 32, 544}, WeightFormat{DType::u8, 32});
            }),
      named("past_256_experts", sized({9, 300, 2, 16, 8})),
      named("more_tiles_than_sms", sized({150, 200, 2, 16, 8})),
      named("sorted_by_expert", sized({1100, 3, 2, 8, 8})),
      moe_benchmark({8, 4, 2, 64, 32}, {}, {}, Suite::quick),
  };
  family.cases.emplace_back(named("70000_tokens", sized({70000, 3, 2, 8, 8}), {}, Suite::full)).large = true;
  // The layer's launches overlap, and hand their results on through the workspace.
  const int race_runs = build().platform.has_gpu() ? 1000 : 2;
  for (const Format& format : {Format{}, Format{WeightFormat{DType::u8, 32}}}) {
    for (const i64 tokens : {1, 100, 600}) {
      const auto make = [=] { return MoeData::random(bf16, {tokens, 24, 4, 256, 128}, format); };
      const std::string name = fmt::format("races.{}.t{}", format ? format->name() : "half", tokens);
      family.cases.emplace_back(named(name, make, {2, race_runs}, Suite::full)).large = true;
    }
  }
  // With several waves of tiles, Hopper's blocks claim them from a counter.
  family.cases.emplace_back(named("races.claimed_tiles", sized({600, 200, 4, 256, 128}), {2, race_runs}, Suite::full))
      .large = true;
  const auto quantised = [] { return MoeData::random(bf16, {1600, 200, 4, 512, 128}, WeightFormat{DType::u8, 128}); };
  family.cases.emplace_back(named("races.claimed_tiles.int4", quantised, {2, race_runs}, Suite::full)).large = true;
  const Format formats[] = {{},
                            WeightFormat{DType::u8, 32},
                            WeightFormat{DType::fp8, 128},
                            mxfp4,
                            WeightFormat{DType::i8, 0},
                            nvfp4,
                            WeightFormat{DType::i8, 64},
                            WeightFormat{DType::fp8, 0},
                            WeightFormat{DType::u8, 0}};
  // Few rows an expert; several tiles of them; sizes that fit nothing; a K that is split; and two layers'.
  const Sizes sizes[] = {{2, 5, 2, 160, 96},  {90, 2, 2, 64, 32},      {5, 3, 2, 38, 10},
                         {1, 4, 2, 1056, 64}, {300, 24, 4, 1024, 384}, {2100, 6, 2, 1024, 256}};
  Pairwise choices;
  for (int format = 0; format < static_cast<int>(std::size(formats)); ++format) {
    for (int size = 0; size < static_cast<int>(std::size(sizes)); ++size) {
      choices.begin({format, size});
      const bool is_quick = size < 3 && (format == 0 || size == format % 3);
      family.cases.push_back(mixed(choices, formats[format], sizes[size], is_quick ? Suite::quick : Suite::full));
    }
  }
  for (Case& layer : moe_layers()) family.cases.push_back(std::move(layer));
  family.optional_shape_keys = {"bits", "group_size", "float", "crowded", "skew"};
  family.shape_keys = {"t", "e", "top_k", "hidden", "width"};
  family.benchmark = [](const auto& size) {
    const Format format = size_or(size, "bits", 16) == 16 ? Format{} : format_of_shape(size);
    return moe_benchmark({size.at("t"), size.at("e"), size.at("top_k"), size.at("hidden"), size.at("width")}, format,
                         {size_or(size, "crowded", 0) != 0, size_or(size, "skew", MoeRouting{}.skew)}, Suite::full);
  };
  return family;
}

}  // namespace anywarp::conformance
