#include <algorithm>
#include <anywarp/kv_append.hpp>
#include <cmath>
#include <numeric>

#include "core/fail.hpp"
#include "tests/conformance/ops/cache_shape.hpp"
#include "tests/conformance/random.hpp"

namespace anywarp::conformance {
namespace {

struct Setup {
  CacheShape cache;
  DType half;
  std::vector<i64> slots;
  i64 grain = 0;  // Above 0: random strides, in multiples of this.
  double deviation = 1;
  DType index = DType::i32;
  bool scales_by_head = false;
  bool values_in_keys = false;

  float scale_of(bool values, i64 head) const {
    return size_of(cache.dtype) > 1 ? 1 : (values ? 1.7F : 0.3F) + (scales_by_head ? static_cast<float>(head) : 0);
  }

  Problem problem() const {
    const auto tokens = static_cast<i64>(slots.size());
    Problem made;
    Dice dice(tokens);
    for (const bool values : {false, true}) {
      const Array fresh =
          normal_array(half, {tokens, cache.heads, cache.size_of_vector(values)}, values ? 1 : 2, deviation);
      const Array old = normal_array(cache.dtype, cache.shape(values), 3, 1);
      for (const auto& [name, array] :
           {std::pair{values ? "v" : "k", fresh}, std::pair{values ? "v_cache" : "k_cache", old}}) {
        made.operands.push_back(
            Operand::input(name, array, grain > 0 ? random_placement(dice, array.shape(), grain) : Placement{}));
      }
    }
    for (const bool values : {false, true}) {
      const Array scales = Array::generate(DType::f32, {cache.heads}, [&](i64 head) { return scale_of(values, head); });
      if (scales_by_head) made.operands.push_back(Operand::input(values ? "v_scales" : "k_scales", scales));
      if (!scales_by_head)
        made.attributes.emplace_back(values ? "v_scale" : "k_scale", fmt::format("{}", scale_of(values, 0)));
    }
    made.operands.push_back(Operand::input(
        "slots", Array::generate(index, {tokens}, [&](i64 t) { return static_cast<double>(slots[t]); })));
    const auto bad =
        std::find_if(slots.begin(), slots.end(), [&](i64 slot) { return slot >= cache.pages * cache.page; });
    if (bad != slots.end()) made.bad_index = fmt::format("slots[{}] is {}", bad - slots.begin(), *bad);
    made.attributes.emplace_back("layout", cache.layout);
    made.reference = [setup = *this, operands = made.operands] {
      return Expectations{{"k_cache", setup.appended(false, operands[0].values, operands[1].values)},
                          {"v_cache", setup.appended(true, operands[2].values, operands[3].values)}};
    };
    if (values_in_keys) made.operands[3] = values_in(made.operands[1].values, cache.value_size);
    return made;
  }

  Expected appended(bool values, const Array& fresh, const Array& old) const {
    const i64 size = cache.size_of_vector(values);
    const Array result = old.clone();
    for (i64 i = 0; i < fresh.elements(); ++i) {
      const i64 slot = slots[i / size / cache.heads];
      if (slot < 0 || slot >= cache.pages * cache.page) continue;
      result.set(cache.index(values, slot, i / size % cache.heads, i % size),
                 static_cast<float>(fresh.get(i)) / scale_of(values, i / size % cache.heads));
    }
    Expected expected{std::vector<double>(result.elements())};
    result.read(0, result.elements(), expected.value.data());
    return expected;
  }
};

Case named(std::string name, const Setup& setup, Drill drill = {}, Suite suite = Suite::quick) {
  return {std::move(name), &KvAppend::operation(), [=] { return setup.problem(); },
          suite,           std::move(drill),       suite == Suite::full};
}

/// Successive slots of shuffled pages, as a prefill writes them.
Setup filling(const std::string& layout, i64 tokens, i64 heads, i64 size) {
  Setup setup{{layout, DType::f16, (tokens + 15) / 16, 16, heads, size}, DType::f16};
  std::vector<i64> pages(setup.cache.pages);
  std::iota(pages.begin(), pages.end(), 0);
  Dice dice(1);
  for (i64 i = setup.cache.pages - 1; i > 0; --i) std::swap(pages[i], pages[dice.between(0, i)]);
  for (i64 t = 0; t < tokens; ++t) setup.slots.push_back(pages[t / 16] * 16 + t % 16);
  return setup;
}

Case benchmark(i64 tokens, const std::string& layout, Suite suite) {
  Case timed = named(fmt::format("kv_append.t{}.{}", tokens, layout), filling(layout, tokens, 8, 128), {}, suite);
  timed.large = true;
  timed.audited = layout == "nhd";  // The other only repeats its kernel.
  timed.shape = {{"t", tokens}};
  timed.work.bytes = 8.0 * static_cast<double>(tokens) * 8 * 128;
  return timed;
}

Case random_case(int seed) {
  Dice dice(seed);
  const DType half = dice.pick({DType::f16, DType::bf16});
  const bool fp8 = seed % 2 == 1;
  Setup setup{{std::array{"split", "nhd", "hnd"}[seed % 3], fp8 ? DType::fp8 : half, dice.between(1, 4),
               dice.between(1, 20), dice.between(1, 3), (fp8 && seed % 3 == 0 ? 16 : 8) * dice.between(1, 16)},
              half};
  for (i64 slot = setup.cache.pages * setup.cache.page - 1; slot >= 0; slot -= dice.between(1, 5)) {
    setup.slots.push_back(dice.between(0, 5) == 0 ? -1 : slot);
  }
  setup.grain = seed < 6 ? 8 : 1;
  setup.deviation = dice.pick({1.0, 300.0});  // The larger saturates fp8.
  return named(fmt::format("random.{}", seed), setup);
}

}  // namespace

Family kv_append_family() {
  const CacheShape small{"split", DType::bf16, 3, 16, 2, 64};
  const CacheShape fnuz{"split", DType::fp8_fnuz, 2, 4, 2, 128};
  const auto at = [=](std::vector<i64> slots) { return Setup{small, DType::bf16, std::move(slots)}; };
  const auto wide = [=](std::vector<i64> slots) {
    return Setup{small, DType::bf16, std::move(slots), 0, 1, DType::i64};
  };
  constexpr i64 wrap = i64{1} << 32;
  const auto sized = [](const char* layout, DType dtype, i64 size, i64 value_size) {
    const CacheShape cache{layout, dtype, 2, 4, 3, size, value_size};
    return Setup{cache, DType::bf16, {1, 6, 3}};
  };
  Setup by_head = sized("hnd", DType::fp8, 32, 32);
  by_head.scales_by_head = true;
  Setup mla = sized("nhd", DType::bf16, 576, 512);
  mla.values_in_keys = true;
  Family family;
  family.cases = {
      named("first_call_in_graph", at({0, 17}),
            {0, 0, true,
             [=] {
               return at({47, -1}).problem();
             }}),
      named("slots_out_of_range", at({-1, 48, 5, 2147483647, -2147483648})),
      named("i64_slots", wide({47, -1, 0, 5 - wrap, 17})),
      named("i64_slots_do_not_wrap", wide({3, wrap + 5, 20})),
      named("fnuz_cache.saturating", {fnuz, DType::f16, {1, 6, 3}, 0, 100}),
      named("fnuz_cache.subnormal", {fnuz, DType::bf16, {1, 6, 3}, 0, 0.003}),
      named("scales_by_head", by_head),
      named("narrower_values", sized("split", DType::bf16, 192, 128)),
      named("wider_values", sized("nhd", DType::fp8, 24, 512)),
      named("mla", mla),
      named("no_tokens", at({})),
      named("threads_and_streams", at({3, 20}), {8, 1}),
      named("70000_tokens", filling("hnd", 70000, 1, 8), {}, Suite::full),
      benchmark(256, "nhd", Suite::quick),
      benchmark(2048, "nhd", Suite::full),
      benchmark(2048, "split", Suite::full),
  };
  for (int seed = 0; seed < 12; ++seed) family.cases.push_back(random_case(seed));
  return family;
}

}  // namespace anywarp::conformance
