#include <anywarp/quant_gemm.hpp>

#include "core/fail.hpp"
#include "tests/conformance/ops/quant_gemm_problem.hpp"
#include "tests/conformance/pairwise.hpp"

namespace anywarp::conformance {
namespace {

constexpr DType f16 = DType::f16, bf16 = DType::bf16, f32 = DType::f32;

struct Size {
  i64 m, n, k;
  i64 grain = 16;  // Rows start on multiples of this many elements.
};

// Each has a partial tile. The emulator's time goes with the product, so only one or two sides are long.
constexpr Size sizes[] = {{1, 264, 1152},    {16, 72, 2304},    {17, 136, 1120},   {40, 72, 1184},  // K is split.
                          {70, 264, 160},    {130, 72, 288},    {300, 72, 160},  // Several tiles of tokens.
                          {5, 38, 150, 1},   {19, 70, 330},     {3, 10, 0},      // Ragged.
                          {1, 4104, 8192},   {16, 1032, 2304},  {40, 20008, 1152}, {70, 520, 2176},
                          {130, 4104, 1184}, {300, 1032, 2304}, {2100, 4360, 416}};
constexpr int first_large_size = 10;

/// Each format has one size of each of the first three kinds.
bool is_quick(int format, int size, bool for_top_k) {
  if (for_top_k) return format % 2 == 0 && size == format * 2 % 7;
  return size == format % 4 || size == 4 + format % 3 || size == 7 + (format + format / 3) % 3;
}

struct Mix {
  WeightFormat format;
  Size size;
  DType half = f16, scale_type = f32, out_type = f32;
  bool zeros = false, exact = false, gated = false, states_group_size = true;
  int scale_layout = 0;
  std::optional<DType> bias, perm;
  std::optional<i64> channel_stride;
  std::string activation = "none";

  void choose(Pairwise& choices, bool for_top_k) {
    half = choices.pick({bf16, f16});
    const int gate = for_top_k ? 0 : choices.pick({0, 1, 0, 2});
    gated = gate > 0;
    if (gate == 2) size.n = size.n >= 256 ? size.n / 256 * 256 : size.n + 2;
    exact = !choices.flip() && format.group_size > 0;
    zeros = choices.flip() && format.is_integer();
    const i64 group_size = choices.pick<i64>({128, 32, 64});
    if (format.is_integer() && format.group_size > 0) format.group_size = group_size;
    scale_type = choices.pick({half, f32});
    out_type = choices.pick({f32, half});
    scale_layout = choices.choose(3);
    channel_stride = choices.pick<std::optional<i64>>({{}, 1, 0, 3});
    bias = choices.pick<std::optional<DType>>({{}, half, f32});
    perm = choices.pick<std::optional<DType>>({{}, DType::i32, {}, DType::i64});
    if (!for_top_k) activation = activations[choices.choose(activations.size())];
    states_group_size = choices.flip() || format.is_integer();
  }

  std::string name() const {
    std::string text = fmt::format("mixed.{}.m{}.n{}.k{}.{}", format.name(), size.m, size.n, size.k, to_string(half));
    for (const auto& [has, word] : {std::pair{exact, "exact"},
                                    {zeros, "zero"},
                                    {channel_stride.has_value(), "channel_scale"},
                                    {bias.has_value(), "bias"},
                                    {perm.has_value(), "perm"},
                                    {gated, "gated"},
                                    {activation != "none", activation.c_str()}}) {
      if (has) text += fmt::format(".{}", word);
    }
    return text;
  }

  Problem problem() const {
    const auto [m, n, k, grain] = size;
    QuantGemmData data = QuantGemmData::random(half, m, n, k, m, format);
    // So that the sums lie where the activations bend.
    data.x = normal_array(half, {m, k}, n, 4 / std::sqrt(k + 1));
    exact ? data.draw_exact_scales(scale_type) : data.draw_scales(scale_type);
    if (zeros) data.draw_zeros();
    if (perm) data.draw_perm(*perm);
    if (channel_stride) data.epilogue.draw_channel_scale({n}, *channel_stride, 1);
    if (bias) data.epilogue.bias = normal_array(*bias, {n}, 3, 1);
    data.epilogue.activation = activation;
    data.epilogue.gated = gated;
    data.states_group_size = states_group_size;
    data.out_type = out_type;

    Dice dice(n + k);
    data.x_place = random_placement(dice, data.x.shape(), grain);
    data.w_place = random_placement(dice, data.w.shape(), grain);
    data.out_place = random_placement(dice, data.out_shape(), grain);
    const Dims& scales = data.scale.shape();
    if (scale_layout > 0 && scales.rank() == 1) {
      data.scale_place.strides = {scale_layout == 1 ? 2 : -3};
    } else if (scale_layout > 0) {
      data.scale_place = scale_layout == 1 ? Placement::by_column(scales) : random_placement(dice, scales, 1);
    }
    if (scale_layout == 1) data.zero_place = data.scale_place;
    return data.problem();
  }
};

}  // namespace

std::vector<Case> mixed_quant_gemm_cases(bool for_top_k) {
  std::vector<WeightFormat> formats{{DType::u8, 128},  {DType::i8, 128}, mxfp4, {DType::u8, 0},
                                    {DType::fp8, 128}, {DType::fp8, 0},  nvfp4, {DType::i8, 0}};
  if (build().platform.has_fnuz) formats.insert(formats.end(), {{DType::fp8_fnuz, 128}, {DType::fp8_fnuz, 0}});
  std::vector<Case> cases;
  Pairwise choices;
  for (const Suite suite : {Suite::quick, Suite::full}) {
    for (int format = 0; format < static_cast<int>(formats.size()); ++format) {
      for (int size = 0; size < static_cast<int>(std::size(sizes)); ++size) {
        if (is_quick(format, size, for_top_k) != (suite == Suite::quick)) continue;
        Mix mix{formats[format], sizes[size]};
        choices.begin({format, size});
        mix.choose(choices, for_top_k);
        cases.push_back({mix.name(),
                         &QuantGemm::operation(),
                         [mix] { return mix.problem(); },
                         suite,
                         {},
                         size >= first_large_size});
      }
    }
  }
  return cases;
}

std::vector<Case> decoding_quant_gemm_cases() {
  const WeightFormat formats[] = {{DType::u8, 128}, {DType::u8, 64}, {DType::u8, 32}, mxfp4, nvfp4};
  // K is past 4096, and an odd multiple of 256. The first two are quick, and the last has many tiles for each block.
  const Size shapes[] = {
      {3, 38, 4352, 32}, {13, 24, 768, 32}, {16, 70, 8448, 32}, {7, 136, 512, 32}, {9, 12010, 4864, 32}};
  std::vector<Case> cases;
  Pairwise choices;
  for (int shape = 0; shape < static_cast<int>(std::size(shapes)); ++shape) {
    for (int format = 0; format < static_cast<int>(std::size(formats)); ++format) {
      Mix mix{formats[format], shapes[shape]};
      choices.begin({format, shape});
      mix.choose(choices, /*for_top_k=*/true);
      mix.format = formats[format];
      cases.push_back({"decoding." + mix.name(),
                       &QuantGemm::operation(),
                       [mix] { return mix.problem(); },
                       shape < 2 ? Suite::quick : Suite::full,
                       {},
                       shape == 4});
    }
  }
  return cases;
}

}  // namespace anywarp::conformance
