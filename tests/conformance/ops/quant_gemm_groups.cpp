// The cases of 4-bit and group-scaled weights.

#include <anywarp/quant_gemm.hpp>
#include <cmath>

#include "core/fail.hpp"
#include "tests/conformance/ops/quant_gemm_problem.hpp"
#include "tests/conformance/product.hpp"
#include "tests/conformance/random.hpp"

namespace anywarp::conformance {
namespace {

constexpr DType f16 = DType::f16, bf16 = DType::bf16, f32 = DType::f32;

struct Setup {
  DType half;
  i64 m, n, k;
  i64 bits = 4, group_size = 128;  // No size: one scale a row.
  bool zeros = true, bias = false;
  DType scale_type = f32, out_type = f32;
  i64 grain = 0;  // Above 0: random strides, in multiples of this.
  double (*token)(i64 index, double drawn) = nullptr;
  bool one_sign = false;  // Zeros of 0 and positive scales, for tokens that are never negative.
  bool exact = true;      // Whether group scales are powers of two.

  Problem problem() const {
    QuantGemmData data = QuantGemmData::random(half, m, n, k, 1, {bits == 4 ? DType::u8 : DType::i8, group_size});
    for (i64 i = 0; token != nullptr && i < m * k; ++i) data.x.set(i, token(i, data.x.get(i)));
    exact ? data.draw_exact_scales(scale_type) : data.draw_scales(scale_type);
    if (bits == 4 && zeros) data.draw_zeros();
    if (one_sign) data.zero = Array::filled(DType::u8, data.scale.shape(), 0);
    for (i64 i = 0; one_sign && i < data.scale.elements(); ++i) data.scale.set(i, std::abs(data.scale.get(i)));
    if (bias) data.epilogue.bias = normal_array(half, {n}, 3, 1);
    data.one_sign = one_sign;
    data.out_type = out_type;
    if (grain == 0) return data.problem();

    Dice dice(k);
    data.x_place = random_placement(dice, data.x.shape(), grain);
    data.w_place = random_placement(dice, data.w.shape(), grain);
    data.out_place = random_placement(dice, data.out_shape(), grain);
    // Checkpoints hold their scales by column.
    for (Placement* place : {&data.scale_place, &data.zero_place}) {
      if (group_size > 0 && dice.flip()) *place = Placement::by_column(data.scale.shape());
    }
    return data.problem();
  }
};

Case named(const std::string& name, const Setup& setup, Drill drill = {}, Suite suite = Suite::quick) {
  return {name,  &QuantGemm::operation(), [=] { return setup.problem(); },
          suite, std::move(drill),        suite == Suite::full};
}

Case sized(const Setup& s, Suite suite = Suite::quick) {
  return named(fmt::format("int{}.m{}.n{}.k{}.g{}", s.bits, s.m, s.n, s.k, s.group_size), s, {}, suite);
}

Case random_case(int seed) {
  Dice dice(seed);
  Setup s{dice.pick({f16, bf16}), dice.between(1, dice.pick<i64>({4, 20, 70})), dice.between(1, 140),
          2 * dice.between(1, 300)};
  s.bits = seed % 3 == 2 ? 8 : 4;
  s.group_size = seed % 6 == 1 ? 0 : dice.pick<i64>({32, 64, 128});
  s.zeros = dice.flip();
  s.bias = dice.flip();
  s.scale_type = dice.pick({s.half, f32});
  s.out_type = dice.pick({s.half, f32});
  s.grain = dice.pick<i64>({1, 16, 16});
  s.exact = dice.flip();
  Case made = named(fmt::format("grouped.random.{}", seed), s);
  made.suite = seed < 8 ? Suite::quick : Suite::full;
  return made;
}

}  // namespace

Case nibble_benchmark(i64 m, i64 n, i64 k, Suite suite) {
  Case timed =
      named(fmt::format("int4.m{}.n{}.k{}", m, n, k), {bf16, m, n, k, 4, 128, true, false, bf16, bf16}, {}, suite);
  timed.large = true;
  timed.shape = {{"m", m}, {"n", n}, {"k", k}, {"bits", 4}};
  timed.work = {static_cast<double>(n * (k / 2 + 3 * k / 128) + 2 * m * (k + n)), 2 * static_cast<double>(m * n * k)};
  return timed;
}

std::vector<Case> grouped_quant_gemm_cases() {
  const Setup small{bf16, 5, 20, 288, 4, 64};
  const auto with_tokens = [&](decltype(Setup::token) token) {
    Setup changed = small;
    changed.token = token;
    return changed;
  };
  const Setup with_nan = with_tokens([](i64 i, double drawn) { return i == 2 * 288 + 70 ? NAN : drawn; });
  const Drill races{2, build().platform.has_gpu() ? 500 : 1};
  std::vector<Case> cases{
      named("int4.graph_capture_and_nan", small, {0, 0, true, [=] { return with_nan.problem(); }}),
      named("int4.bf16_wide_range",
            with_tokens([](i64 i, double drawn) { return std::ldexp(drawn, static_cast<int>(i / 288 * 40 - 80)); })),
      named("int4.threads_and_streams", small, {8, 1}),
      named("int4.split_k_in_overlapping_tiles", {bf16, 2, 80, 2048}),
      sized({f16, 2, 5, 0, 4, 32, true, true}),
      sized({f16, 1, 33, 2}),
      sized({bf16, 3, 9, 2368, 4, 32}),
      sized({f16, 3, 9, 1221, 8, 32}),
      // Whole spans of 256, over one panel of Hopper's 4-bit kernel and over two.
      sized({f16, 11, 37, 512, 4, 64, false, true, f16, f16, 16}),
      sized({bf16, 2, 18, 4352, 4, 128, true, true, bf16, f32, 16}),
      sized({bf16, 9, 20, 256, 4, 0}),
      // Tiles of tokens that overlap, a last stage that is partly past K, and K split unevenly or not at all.
      sized({bf16, 35, 70, 1184, 4, 128, true, true, bf16, bf16, 16}),
      sized({f16, 131, 21, 96, 4, 32, true, false, f32, f32, 16}),
      sized({bf16, 300, 20011, 672, 4, 64, true, true, f32, bf16, 16}, Suite::full),
      sized({f16, 50, 1030, 9248, 4, 32, false, true, f16, f32, 16}, Suite::full),
      sized({f16, 16, 20011, 8448, 4, 32, true, true, f32, f16, 16}, Suite::full),
      sized({bf16, 7, 40003, 4352, 4, 0, false, true, bf16, f32, 16}, Suite::full),
      sized({bf16, 17, 50257, 72}, Suite::full),
      sized({f16, 70000, 24, 48}, Suite::full),
      named("int4.pipeline_races", {bf16, 20, 40000, 1152}, races, Suite::full),
      named("int4.split_k_races", {bf16, 20, 2000, 4096}, races, Suite::full),
      nibble_benchmark(1, 4096, 1024, Suite::quick),
  };
  for (const i64 group_size : {0, 128}) {
    for (const bool one_sign : {false, true}) {
      Setup s{f16, 3, 136, 16384, 4, group_size};
      s.token = [](i64 /*index*/, double drawn) { return uniform_of(drawn); };
      s.one_sign = one_sign;
      cases.push_back(
          named(fmt::format("int4.{}.g{}", one_sign ? "one_sign" : "positive_tokens", group_size), s, {}, Suite::full));
    }
  }
  for (int seed = 0; seed < 40; ++seed) cases.push_back(random_case(seed));
  for (const i64 n : {4096, 14336}) {
    for (const i64 m : {1, 16}) cases.push_back(nibble_benchmark(m, n, 4096, Suite::full));
  }
  return cases;
}

}  // namespace anywarp::conformance
