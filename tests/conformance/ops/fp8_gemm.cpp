#include <anywarp/fp8_gemm.hpp>
#include <cmath>

#include "core/fail.hpp"
#include "tests/conformance/layers.hpp"
#include "tests/conformance/ops/fp8_gemm_problem.hpp"
#include "tests/conformance/pairwise.hpp"

namespace anywarp::conformance {
namespace {

using Data = Fp8GemmData;
using Change = std::function<void(Data&)>;
constexpr Fp8Form dense = Fp8Form::dense, contiguous = Fp8Form::contiguous, masked = Fp8Form::masked;
constexpr i64 two_to_32 = i64{1} << 32;
constexpr i64 grouped_k_and_n[][2] = {{7168, 4096}, {2048, 7168}};

const Operation* operation_of(Fp8Form form) {
  return form == dense    ? &Fp8Gemm::operation()
         : form == masked ? &Fp8GemmMasked::operation()
                          : &Fp8GemmContiguous::operation();
}

std::function<Problem()> making(Fp8Form form, Fp8Size size, const Change& change = nullptr) {
  return [=] {
    Data data = Data::normal(form, size, 1);
    if (change) change(data);
    return data.problem();
  };
}

Case named(std::string name, Fp8Form form, Fp8Size size, const Change& change = nullptr, Drill drill = {}) {
  return {std::move(name), operation_of(form), making(form, size, change), Suite::quick, std::move(drill)};
}

Case large(Case made) {
  made.suite = Suite::full;
  made.large = true;
  return made;
}

Change with_indices(const std::vector<i64>& indices, DType type = DType::i32) {
  return [=](Data& data) {
    data.indices = indices;
    data.index_type = type;
  };
}

/// Pairs of a group and its count of rows.
Change with_runs(const std::vector<std::pair<int, int>>& runs) {
  std::vector<i64> indices;
  for (const auto& [group, rows] : runs) indices.insert(indices.end(), rows, group);
  return with_indices(indices);
}

Case sized(i64 m, i64 n, i64 k, DType out_type) {
  return named(fmt::format("fp8.m{}.n{}.k{}.{}", m, n, k, to_string(out_type)), dense, {1, m, n, k},
               [=](Data& data) { data.out_type = out_type; });
}

/// `size.m` counts the rows of each group.
Case benchmark(Fp8Form form, Fp8Size size, Suite suite = Suite::full) {
  const auto [groups, m, n, k] = size;
  const std::string prefix =
      form == dense ? "fp8" : fmt::format("fp8_{}.g{}", form == masked ? "masked" : "contiguous", groups);
  if (form == contiguous) size.m *= groups;
  Case timed{fmt::format("{}.m{}.n{}.k{}", prefix, m, n, k),
             operation_of(form),
             [=] { return Data::normal(form, size, 1, /*varied=*/false).problem(); },
             suite,
             {},
             true};
  timed.shape = {{"m", m}, {"n", n}, {"k", k}};
  if (form != dense) timed.shape.insert(timed.shape.begin(), {"g", groups});
  const auto real = [](i64 value) { return static_cast<double>(value); };
  timed.work = {real(groups) * (real(m) * real(k + 4 * blocks_of(k) + 2 * n) + real(n) * real(k)),
                2 * real(groups * m) * real(n * k), /*fp8=*/true};
  timed.audited = form == dense ? n <= 4096 : form == masked && groups == 4 && n == 4096;
  return timed;
}

void every_byte(Data& data, bool of_a, DType dtype) {
  Fp8Blocks& blocks = of_a ? data.a : data.b;
  blocks.q = Array(dtype, {256, 16});
  for (i64 i = 0; i < blocks.q.elements(); ++i)
    blocks.q.data()[i] = static_cast<unsigned char>(i % 16 == i / 16 % 16 ? i / 16 : 0);
  data.out_type = DType::f32;
}

void zero_blocks(Data& data) {
  const auto zeros = [](const Array& like, i64 block_rows) {
    return quantize_blocks(RowSource::of(Array::filled(DType::f32, like.shape(), 0)), like.shape(), block_rows);
  };
  data.a = zeros(data.a.q, 1);
  data.b = zeros(data.b.q, 128);
}

void drop_signs(Data& data) {
  for (const Array& bytes : {data.a.q, data.b.q}) {
    for (i64 i = 0; i < bytes.elements(); ++i) bytes.data()[i] &= 0x7f;
  }
  data.one_sign = true;
  data.out_type = DType::f32;
}

/// Each block of K starts with one product that is 2^`gap` times the others, which an MMA may then drop whole.
Change small_after_large(int gap) {
  return [=](Data& data) {
    for (i64 i = 0; i < data.a.q.elements(); ++i) data.a.q.set(i, i % 128 == 0 ? 256 : 1.875);
    for (i64 i = 0; i < data.b.q.elements(); ++i) data.b.q.set(i, std::ldexp(1, i % 128 == 0 ? 8 : 16 - gap));
    drop_signs(data);
  };
}

Case random_case(Fp8Form form, int seed) {
  const auto make = [=] {
    Dice dice(seed * 3 + static_cast<int>(form));
    const i64 grain = dice.pick<i64>({1, 16, 16});
    const i64 groups = form == dense ? 1 : dice.between(1, 3);
    const i64 most = seed < 4 ? 1 : 4;  // The emulator gets the small ones.
    const Fp8Size size{groups, dice.between(1, dice.pick<i64>({20, 80}) * most),
                       dice.between(1, 18 * most) * dice.pick<i64>({1, 8}),
                       dice.between(1, 300 * most / grain) * grain};
    Data data = Data::normal(form, size, seed);
    for (i64 group = 0; form == masked && group < groups; ++group) data.indices[group] = dice.between(0, size.m);
    for (i64 row = 0, group = 0; form == contiguous && row < size.m; ++row) {
      if (dice.between(0, size.m / 4) == 0) group = dice.between(-1, groups - 1);
      data.indices[row] = group;
    }
    data.out_type = dice.pick({DType::f16, DType::bf16, DType::f32});
    data.a_place = random_placement(dice, data.a.q.shape(), grain);
    data.b_place = random_placement(dice, data.b.q.shape(), grain);
    data.out_place = random_placement(dice, data.out_shape(), dice.pick<i64>({1, 8, 8}));
    if (dice.flip()) data.a_scale_place = random_placement(dice, data.a.scale.shape(), 1);
    if (dice.flip()) data.b_scale_place = Placement::by_column(data.b.scale.shape());
    return data.problem();
  };
  return {fmt::format("random.{}", seed), operation_of(form), make, seed < 4 ? Suite::quick : Suite::full};
}

/// Aligned rows, with the epilogue's arguments varied pairwise. Some rows of the grouped forms are dead.
Case mixed_case(Fp8Form form, Fp8Size size, Pairwise& choices) {
  const int gate = choices.pick({1, 0, 2});
  if (gate == 2) size.n = size.n >= 256 ? size.n / 256 * 256 : size.n + 2;
  const auto channel_stride = choices.pick<std::optional<i64>>({1, 0, {}, 3});
  const bool block_scales = choices.flip() || !channel_stride;
  const DType out_type = choices.pick({DType::f32, DType::bf16, DType::f16});
  const auto bias = choices.pick<std::optional<DType>>({DType::bf16, DType::f32, {}, DType::f16});
  const std::string activation = activations[choices.pick({4, 0, 1, 2, 3})];
  const DType index_type = choices.pick({DType::i64, DType::i32});
  const auto channels = [&] { return !choices.flip() && form != dense ? Dims{size.groups, size.n} : Dims{size.n}; };
  const Dims scale_shape = channels();
  const Dims bias_shape = channels();
  const std::string name =
      fmt::format("mixed.m{}.n{}.k{}{}{}{}{}.{}", size.m, size.n, size.k, block_scales ? ".b_scale" : "",
                  channel_stride ? ".channel_scale" : "", bias ? ".bias" : "", gate > 0 ? ".gated" : "", activation);
  return named(name, form, size, [=](Data& data) {
    if (!block_scales) data.b.scale = {};
    // So that the sums lie where the activations bend.
    for (i64 i = 0; i < data.a.scale.elements(); ++i) data.a.scale.set(i, data.a.scale.get(i) / std::sqrt(size.k));
    if (channel_stride) data.epilogue.draw_channel_scale(scale_shape, *channel_stride, block_scales ? 1 : 0.01);
    if (bias) data.epilogue.bias = normal_array(*bias, bias_shape, 3, 1);
    data.epilogue.activation = activation;
    data.epilogue.gated = gate > 0;
    data.index_type = index_type;
    if (form != dense && size.m > 1) data.indices.front() = form == masked ? size.m / 3 : -1;
    data.out_type = out_type;
    Dice dice(size.m);
    data.out_place = random_placement(dice, data.out_shape(), 8);
  });
}

std::vector<Case> mixed_cases(Fp8Form form) {
  // M, N and K. The emulator's time goes with their product.
  constexpr i64 sizes[][3] = {{1, 264, 1152}, {17, 72, 1120}, {130, 72, 144}, {16, 264, 272},   {40, 136, 2304},
                              {70, 264, 160}, {300, 72, 288}, {3, 10, 0},     {16, 1032, 2304}, {300, 1032, 1184}};
  std::vector<Case> cases;
  Pairwise choices;
  for (int round = 0; round < 4; ++round) {
    for (int index = 0; index < static_cast<int>(std::size(sizes)); ++index) {
      const auto [m, n, k] = sizes[index];
      choices.begin({round, index});
      Case& mixed = cases.emplace_back(mixed_case(form, {form == dense ? 1 : 2, m, n, k}, choices));
      mixed.name += fmt::format(".{}", round);
      // The forms share their kernels.
      const bool is_quick = round == 0 && (k == 0 || (form == dense ? index < 4 : index >= 1 && index < 4));
      mixed.suite = is_quick ? Suite::quick : Suite::full;
      mixed.large = n > 1000;
    }
  }
  return cases;
}

/// With the cases that every form has.
Family family_of(Fp8Form form, std::vector<Case> cases) {
  const i64 groups = form == dense ? 1 : 2;
  cases.push_back(named("threads_and_streams", form, {groups, 3, 24, 144}, nullptr, {8, 1}));
  if (form == dense) {
    cases.push_back(
        named("split_k_in_overlapping_tiles", form, {1, 80, 8, 3072}, [](Data& data) { data.out_type = DType::f32; }));
  }
  if (form != dense) {
    for (const bool gated : {false, true}) {
      cases.push_back(named(gated ? "few_rows.gated" : "few_rows.bias", form, {2, 11, 256, 256}, [=](Data& data) {
        for (i64 i = 0; i < data.a.scale.elements(); ++i) data.a.scale.set(i, data.a.scale.get(i) / 16);
        data.epilogue.bias = normal_array(DType::bf16, {2, 256}, 3, 1);
        data.epilogue.activation = "silu";
        data.epilogue.gated = gated;
      }));
    }
    cases.push_back(large(named("races.small_groups", form, {40, form == masked ? 3 : 120, 4096, 384}, nullptr,
                                {2, build().platform.has_gpu() ? 1000 / 2 : 1})));
  }
  cases.push_back(named("no_rows", form, {groups, 0, 8, 16}));
  cases.push_back(named("no_depth", form, {groups, 2, 8, 0}));
  cases.push_back(large(
      named("pipeline_races", form, {groups, 9, 80000, 528}, nullptr, {2, build().platform.has_gpu() ? 1000 / 2 : 1})));
  for (int seed = 0; seed < 40; ++seed) cases.push_back(random_case(form, seed));
  for (const Case& mixed : mixed_cases(form)) cases.push_back(mixed);
  Family family{std::move(cases), {"m", "n", "k"}};
  if (form != dense) family.shape_keys.insert(family.shape_keys.begin(), "g");
  family.benchmark = [form](const auto& size) {
    return benchmark(form, {form == dense ? 1 : size.at("g"), size.at("m"), size.at("n"), size.at("k")});
  };
  return family;
}

}  // namespace

Family fp8_gemm_family() {
  constexpr Fp8Size small{1, 9, 40, 528};
  const Change plant_nan = [](Data& data) { data.a.q.set(3 * data.size.k + 130, NAN); };
  const auto scaled_blocks = [](const std::vector<double>& factors) -> Change {
    return [=](Data& data) {
      Array& scale = data.a.scale;
      for (i64 i = 0; i < scale.elements(); ++i) scale.set(i, scale.get(i) * factors[i % factors.size()]);
    };
  };
  std::vector<Case> cases{
      named("graph_capture_and_nan", dense, small, nullptr, {0, 0, true, making(dense, small, plant_nan)}),
      named("same_bits_20_times", dense, {1, 3, 8, 512}, nullptr, {1, 20}),
      named("one_sign", dense, {1, 2, 8, 2048}, drop_signs),
      large(named("one_sign.k16384", dense, {1, 130, 264, 16384}, drop_signs)),
      named("small_terms_after_a_large_one", dense, {1, 2, 8, 256}, small_after_large(14)),
      named("blocks_of_zeros", dense, small, zero_blocks),
      named("every_byte.a", dense, {1, 256, 1, 16}, [](Data& data) { every_byte(data, true, DType::fp8); }),
      named("every_byte.b", dense, {1, 1, 256, 16}, [](Data& data) { every_byte(data, false, DType::fp8); }),
      named("pointers_offset_by_one", dense, small,
            [](Data& data) { data.a_place.offset = data.b_place.offset = data.out_place.offset = 1; }),
      named("out_is_a_column_slice", dense, small,
            [](Data& data) {
              data.out_place = {8, {64, 1}};
            }),
      // A kernel that keeps its accumulator in one block's units must not divide by these, nor overflow between them.
      named("scales_of_zero", dense, small, scaled_blocks({1, 0, 1, 0, 0})),
      named("scales_far_apart", dense, small, scaled_blocks({0x1p50, 0x1p-80, 1, 0x1p-60, 0x1p40})),
      named("negative_scales", dense, small, scaled_blocks({1, -1, -2, 1, -1})),
      named("scales_vary_over_many_blocks", dense, {1, 3, 8, 4736}, scaled_blocks({0x1p-12, 3, 0x1p12, 0.3, 1})),
      named("row_major_scales", dense, small, [](Data& data) { data.a_scale_place = {}; }),
      named("partial_scale_blocks", dense, {1, 5, 576, 192}),
      sized(2, 0, 16, DType::bf16),
      sized(1, 33, 1, DType::f32),
      sized(17, 33, 7, DType::f16),
      sized(17, 70, 72, DType::f32),
      sized(131, 136, 656, DType::f16),
      large(sized(17, 50257, 80, DType::f32)),
      large(sized(70000, 24, 528, DType::bf16)),
      large(sized(1100, 4104, 1040, DType::f16)),
      large(named("weights_past_2_to_the_31", dense, {1, 1, 140000, 16384})),
      benchmark(dense, {1, 64, 4096, 1024}, Suite::quick),
      benchmark(dense, {1, 1, 4096, 7168}),
  };
  if (build().platform.has_fnuz) {
    cases.push_back(named("every_fnuz_byte.a", dense, {1, 256, 1, 16},
                          [](Data& data) { every_byte(data, true, DType::fp8_fnuz); }));
    cases.push_back(named("every_fnuz_byte.b", dense, {1, 1, 256, 16},
                          [](Data& data) { every_byte(data, false, DType::fp8_fnuz); }));
  }
  constexpr i64 k_and_n[][2] = {{7168, 2112}, {1536, 24576}, {512, 32768}, {16384, 7168}, {7168, 4096}, {2048, 7168}};
  for (const i64 m : {64, 128, 4096}) {
    for (const auto& [k, n] : k_and_n) cases.push_back(benchmark(dense, {1, m, n, k}));
  }
  for (const Layer& layer : common_layers()) {
    Case timed = benchmark(dense, {1, layer.m, layer.n, layer.k});
    timed.make = [=] { return Data::layer(layer.m, layer.n, layer.k).problem(); };
    cases.push_back(as_layer(timed, "fp8", layer));
  }
  return family_of(dense, cases);
}

Family fp8_gemm_contiguous_family() {
  constexpr Fp8Size small{4, 14, 40, 144};
  const Change uneven = with_runs({{0, 8}, {1, 1}, {3, 5}});
  const Change padded = with_runs({{-1, 2}, {3, 4}, {-1, 1}, {0, 4}, {-7, 3}});
  const Change around_16 =
      with_runs({{3, 9}, {0, 16}, {6, 17}, {-1, 5}, {1, 1}, {2, 16}, {5, 15}, {4, 50}, {-1, 19}, {0, 12}});
  std::vector<Case> cases{
      named("graph_replays_with_new_groups", contiguous, small, uneven,
            {0, 0, true, making(contiguous, small, padded)}),
      named("all_padding", contiguous, small, with_runs({{-1, 14}})),
      named("groups_out_of_range", contiguous, small, with_runs({{4, 3}, {1, 5}, {INT32_MAX, 3}, {INT32_MIN, 3}})),
      named("split_k_and_a_bad_group", contiguous, {2, 6, 12, 4096}, with_runs({{1, 2}, {2, 1}, {-1, 1}, {0, 2}})),
      named("groups_past_32_bits", contiguous, {2, 4, 8, 16},
            with_indices({1 - two_to_32, 1, two_to_32, 0}, DType::i64)),
      named("broken_alignment_promise", contiguous, small,
            [=](Data& data) {
              uneven(data);
              data.attributes = {{"alignment", "128"}};
            }),
      named("groups_cross_tiles", contiguous, {3, 280, 24, 144}, with_runs({{2, 70}, {0, 135}, {-1, 51}, {1, 24}})),
      // Their ends fall on both sides of the multiples of 32 and 512 at which kernels read the indices afresh.
      named("many_small_groups", contiguous, {9, 1100, 8, 16},
            with_runs({{5, 31}, {0, 1}, {8, 1}, {-1, 470}, {2, 9}, {7, 19}, {1, 1}, {-1, 491}, {3, 2}, {4, 75}})),
      named("last_group_ends_on_512", contiguous, {5, 512, 8, 16},
            with_runs({{-1, 432}, {4, 16}, {0, 17}, {3, 2}, {-1, 1}, {1, 11}, {2, 33}})),
      // Runs of up to 16 rows stay whole across a multiple of 16, and longer ones are cut there.
      named("runs_around_16_rows", contiguous, {7, 160, 21, 384}, around_16,
            {0, 0, true, making(contiguous, {7, 160, 21, 384}, with_runs({{6, 1}, {-1, 157}, {2, 2}}))}),
      named("small_groups_and_a_bad_one", contiguous, {3, 7, 264, 128},
            with_indices({2, 2, 3, two_to_32 + 1, 1, -two_to_32, 0}, DType::i64)),
      large(named("hundreds_of_small_groups", contiguous, {300, 1200, 264, 640})),
      large(named("aligned_groups", contiguous, {4, 896, 1032, 400},
                  with_runs({{3, 100}, {-1, 28}, {0, 384}, {-1, 128}, {1, 256}}))),
      large(named("70000_groups", contiguous, {70000, 70000, 8, 16})),
      benchmark(contiguous, {4, 128, 1024, 1024}, Suite::quick),
  };
  for (const i64 groups : {4, 8}) {
    for (const auto& [k, n] : grouped_k_and_n) cases.push_back(benchmark(contiguous, {groups, 32768 / groups, n, k}));
  }
  return family_of(contiguous, cases);
}

Family fp8_gemm_masked_family() {
  constexpr Fp8Size small{4, 8, 40, 528};
  std::vector<i64> uneven(70);
  for (std::size_t group = 0; group < uneven.size(); ++group) uneven[group] = static_cast<i64>(group * 37 % 5 * 75);
  // On both sides of the multiples of 32, 256 and 1024 at which kernels read the counts afresh.
  std::vector<i64> sparse(1100);
  for (const int group : {31, 32, 255, 256, 700, 1023, 1024, 1099}) sparse[group] = 1 + group % 18;
  std::vector<Case> cases{
      named("graph_replays_with_new_counts", masked, small, with_indices({8, 1, 0, 5}),
            {0, 0, true, making(masked, small, with_indices({0, 1, 3, 8}))}),
      named("all_empty", masked, small, with_indices({0, 0, 0, 0})),
      named("counts_out_of_range", masked, small, with_indices({9, -1, INT32_MAX, INT32_MIN})),
      named("one_count_out_of_range", masked, small, with_indices({8, 3, 9, 0})),
      named("split_k_and_a_bad_count", masked, {3, 4, 12, 4096}, with_indices({3, 5, 0})),
      named("counts_past_32_bits", masked, {3, 4, 8, 16}, with_indices({two_to_32 + 2, 3, 2 - two_to_32}, DType::i64)),
      named("partly_live_tiles", masked, {2, 140, 24, 144}, with_indices({133, 17})),
      named("few_of_many_groups", masked, {1100, 18, 8, 16}, with_indices(sparse)),
      named("counts_around_16", masked, {5, 33, 21, 384}, with_indices({16, 0, 33, 17, 1}),
            {0, 0, true, making(masked, {5, 33, 21, 384}, with_indices({0, 2, 0, 0, 15}))}),
      named("small_groups_and_a_bad_one", masked, {4, 3, 264, 128}, with_indices({2, two_to_32 + 1, 4, 3}, DType::i64)),
      named("few_of_many_whole_blocks", masked, {1100, 18, 8, 128}, with_indices(sparse)),
      large(named("uneven_groups", masked, {70, 300, 264, 272}, with_indices(uneven))),
      large(named("70000_groups", masked, {70000, 2, 8, 16})),
      benchmark(masked, {4, 128, 1024, 1024}, Suite::quick),
  };
  for (const i64 groups : {1, 2, 4}) {
    for (const auto& [k, n] : grouped_k_and_n) {
      const Fp8Size size{groups, 1024 / groups, n, k};
      const Case full = benchmark(masked, size);
      cases.push_back(full);
      for (int draw = 0; draw < 10; ++draw) {
        cases.push_back(large(named(fmt::format("{}.draw{}", full.name, draw), masked, size, [draw](Data& data) {
          Dice dice(draw);
          for (i64& count : data.indices) count = 64 * dice.between(1, std::min<i64>(6, data.size.m / 64));
        })));
      }
      if (groups != 4) continue;
      Case half = full;
      half.audited = false;
      half.name += ".half_empty";
      half.make = making(masked, size, with_indices({256, 0, 256, 0}));
      half.shape.emplace_back("live_groups", 2);
      half.work = {full.work.bytes / 2, full.work.flops / 2, /*fp8=*/true};
      cases.push_back(half);
    }
  }
  return family_of(masked, cases);
}

}  // namespace anywarp::conformance
