#include <anywarp/rope_append.hpp>
#include <cmath>
#include <numeric>

#include "core/fail.hpp"
#include "tests/conformance/ops/cache_shape.hpp"
#include "tests/conformance/product.hpp"
#include "tests/conformance/random.hpp"

namespace anywarp::conformance {
namespace {

constexpr double eps = 0x1p-10;
constexpr i64 table_rows = 50;

struct Setup {
  CacheShape cache;
  i64 q_heads, rotated;
  std::vector<i64> slots, positions;
  DType half = DType::bf16;
  DType parameters = DType::f32, index = DType::i32;
  bool interleaved = false, norms_q = true, norms_k = true;
  bool scales_by_head = false, values_in_keys = false;
  double weight_offset = 1;
  i64 grain = 0;  // Above 0: random strides, in multiples of this.
  std::string bad_index;

  i64 tokens() const { return static_cast<i64>(slots.size()); }
  double scale_of(bool values, i64 head) const {
    return size_of(cache.dtype) > 1 ? 1 : (values ? 1.75 : 0.375) + (scales_by_head ? static_cast<double>(head) : 0);
  }

  static Expected exactly(const Array& given) {
    Expected out{std::vector<double>(given.elements()), std::vector<float>(given.elements())};
    given.read(0, given.elements(), out.value.data());
    return out;
  }

  /// Normalised if there is a `weight`, and rotated.
  Expected turned(const Array& given, const Array& weight, const Array& cos, const Array& sin) const {
    Expected out = exactly(given);
    const i64 pairs = rotated / 2;
    parallel_ranges(tokens() * given.shape()[1], 256, [&](i64 begin, i64 end) {
      for (i64 vector = begin; vector < end; ++vector) {
        double* x = &out.value[vector * cache.size];
        float* slack = &out.slack[vector * cache.size];
        const double rms =
            std::sqrt(std::inner_product(x, x + cache.size, x, 0.0) / static_cast<double>(cache.size) + eps);
        for (i64 d = 0; d < cache.size; ++d) {
          if (weight.present()) x[d] *= (weight.get(d) + weight_offset) / rms;
          slack[d] = static_cast<float>(f32_sum_tolerance * std::abs(x[d]));
        }
        const i64 token = vector / given.shape()[1];
        const i64 row = positions.empty() ? token % table_rows : positions[token];
        for (i64 pair = 0; pair < pairs; ++pair) {
          const i64 left = interleaved ? 2 * pair : pair;
          const i64 right = left + (interleaved ? 1 : pairs);
          const bool in_table = row >= 0 && row < table_rows;
          const double c = in_table ? cos.get(row * pairs + pair) : NAN;
          const double s = in_table ? sin.get(row * pairs + pair) : NAN;
          std::tie(x[left], x[right]) = std::pair{x[left] * c - x[right] * s, x[right] * c + x[left] * s};
          slack[left] = slack[right] = slack[left] + slack[right];
        }
      }
    });
    return out;
  }

  Expected appended(bool values, const Expected& fresh, const Array& old) const {
    Expected out = exactly(old);
    const i64 size = cache.size_of_vector(values);
    for (i64 i = 0; i < static_cast<i64>(fresh.value.size()); ++i) {
      const i64 slot = slots[i / size / cache.heads];
      const i64 head = i / size % cache.heads;
      if (slot < 0 || slot >= cache.pages * cache.page) continue;
      const i64 at = cache.index(values, slot, head, i % size);
      out.value[at] = fresh.value[i] / scale_of(values, head);
      out.slack[at] =
          static_cast<float>((fresh.slack[i] + f32_sum_tolerance * std::abs(fresh.value[i])) / scale_of(values, head));
    }
    return out;
  }

  Problem problem() const {
    Problem made;
    Dice dice(cache.size);
    const auto add = [&](const char* name, const Array& values) {
      const bool strided = grain > 0 && values.shape().rank() > 1;
      made.operands.push_back(
          Operand::input(name, values, strided ? random_placement(dice, values.shape(), grain) : Placement{}));
      return values;
    };
    const auto add_indices = [&](const char* name, const std::vector<i64>& own) {
      add(name, Array::generate(index, {tokens()}, [&](i64 t) { return static_cast<double>(own[t]); }));
    };
    const Array q = add("q", normal_array(half, {tokens(), q_heads, cache.size}, 1, 3));
    const Array k = add("k", normal_array(half, {tokens(), cache.heads, cache.size}, 2, 3));
    const Array v = add("v", normal_array(half, {tokens(), cache.heads, cache.value_size}, 3, 3));
    const Array angles = normal_array(DType::f32, {table_rows, rotated / 2}, 4, 3);
    const Array cos =
        add("cos", Array::generate(parameters, angles.shape(), [&](i64 i) { return std::cos(angles.get(i)); }));
    const Array sin =
        add("sin", Array::generate(parameters, angles.shape(), [&](i64 i) { return std::sin(angles.get(i)); }));
    const Array k_cache = add("k_cache", normal_array(cache.dtype, cache.shape(false), 5, 1));
    const Array v_cache = add("v_cache", normal_array(cache.dtype, cache.shape(true), 6, 1));
    if (values_in_keys) made.operands.back() = values_in(k_cache, cache.value_size);
    const Array q_weight = norms_q ? add("q_weight", normal_array(parameters, {cache.size}, 7, 0.5)) : Array();
    const Array k_weight = norms_k ? add("k_weight", normal_array(parameters, {cache.size}, 8, 0.5)) : Array();
    add_indices("slots", slots);
    if (!positions.empty()) add_indices("positions", positions);
    made.attributes = {{"style", interleaved ? "interleaved" : "half"},
                       {"layout", cache.layout},
                       {"eps", fmt::format("{}", eps)},
                       {"weight_offset", fmt::format("{}", weight_offset)}};
    for (const bool values : {false, true}) {
      const Array scales = Array::generate(DType::f32, {cache.heads}, [&](i64 head) { return scale_of(values, head); });
      if (scales_by_head) add(values ? "v_scales" : "k_scales", scales);
      if (!scales_by_head)
        made.attributes.emplace_back(values ? "v_scale" : "k_scale", fmt::format("{}", scale_of(values, 0)));
    }
    made.bad_index = bad_index;
    made.reference = [=, s = *this] {
      return Expectations{{"q", s.turned(q, q_weight, cos, sin)},
                          {"k_cache", s.appended(false, s.turned(k, k_weight, cos, sin), k_cache)},
                          {"v_cache", s.appended(true, exactly(v), v_cache)}};
    };
    return made;
  }
};

Case named(std::string name, const Setup& setup, Drill drill = {}, Suite suite = Suite::quick) {
  return {std::move(name), &RopeAppend::operation(), [=] { return setup.problem(); },
          suite,           std::move(drill),         suite == Suite::full};
}

/// Qwen3-8B's heads, or Qwen3.6-35B-A3B's.
Case benchmark(i64 tokens, i64 size, Suite suite) {
  Setup setup{
      {"nhd", DType::bf16, (tokens + 15) / 16, 16, size == 128 ? 8 : 2, size}, 4096 / size, size == 128 ? 128 : 64};
  for (i64 t = 0; t < tokens; ++t) {
    setup.slots.push_back((setup.cache.pages - 1 - t / 16) * 16 + t % 16);
    setup.positions.push_back(t % table_rows);
  }
  setup.parameters = DType::bf16;
  Case timed = named(fmt::format("rope_append.t{}.d{}", tokens, size), setup, {}, suite);
  timed.large = true;
  timed.audited = size == 128;
  timed.shape = {{"t", tokens}, {"head_size", size}};
  timed.work.bytes = 4.0 * static_cast<double>(tokens * (setup.q_heads + 2 * setup.cache.heads) * size);
  return timed;
}

Case random_case(int seed) {
  Dice dice(seed);
  const i64 step = seed % 4 == 3 ? 8 : 16;
  const DType half = dice.pick({DType::f16, DType::bf16});
  const std::string layout = std::array{"split", "nhd", "hnd"}[seed % 3];
  const bool fp8 = dice.flip() && (layout != "split" || step == 16);
  const i64 size = step * dice.between(1, 16);
  Setup setup{{layout, fp8 ? DType::fp8 : half, 3, dice.between(1, 9), dice.between(1, 3), size,
               dice.flip() ? size : step * dice.between(1, 9)},
              dice.between(1, 5),
              step == 16 ? 16 * dice.between(0, size / 16) : 2 * dice.between(0, size / 2)};
  const bool has_positions = dice.flip();
  for (i64 slot = 3 * setup.cache.page - 1; slot >= 0; slot -= dice.between(1, 5)) {
    setup.slots.push_back(dice.between(0, 5) == 0 ? -1 : slot);
    if (has_positions) setup.positions.push_back(dice.between(0, table_rows - 1));
  }
  setup.half = half;
  setup.parameters = dice.pick({half, DType::f32});
  setup.index = dice.pick({DType::i32, DType::i64});
  setup.interleaved = dice.flip();
  setup.norms_q = dice.flip();
  setup.norms_k = dice.flip();
  setup.scales_by_head = fp8 && dice.flip();
  setup.weight_offset = dice.pick({0.0, 1.0});
  setup.grain = step == 16 ? 16 : 1;
  return named(fmt::format("random.{}", seed), setup);
}

}  // namespace

Family rope_append_family() {
  const auto at = [](std::vector<i64> slots, std::vector<i64> positions, std::string bad_index = "") {
    Setup setup{{"nhd", DType::bf16, 3, 16, 2, 256}, 4, 64, std::move(slots), std::move(positions)};
    setup.bad_index = std::move(bad_index);
    return setup;
  };
  Setup mla = at({5, 0}, {});
  mla.cache = {"nhd", DType::bf16, 2, 4, 1, 576, 512};
  mla.values_in_keys = true;
  Family family;
  family.cases = {
      named("first_call_in_graph", at({0, 17}, {1, 2}),
            {0, 0, true,
             [=] {
               return at({47, -1}, {9, 2}).problem();
             }}),
      named("positions_out_of_range", at({1, 2, 3}, {4, 50, -1}, "positions[1] is 50")),
      named("slots_out_of_range", at({-1, 48, 5, 2147483647}, {}, "slots[1] is 48")),
      named("threads_and_streams", at({3, 20}, {}), {8, 1}),
      named("no_tokens", at({}, {})),
      named("mla", mla),
      benchmark(256, 128, Suite::quick),
      benchmark(8192, 128, Suite::full),
      benchmark(8192, 256, Suite::full),
  };
  for (int seed = 0; seed < 24; ++seed) family.cases.push_back(random_case(seed));
  return family;
}

}  // namespace anywarp::conformance
