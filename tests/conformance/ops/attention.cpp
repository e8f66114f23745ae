// paged_attention's family: its benchmarks and random cases, with the other files' lists.

#include "core/fail.hpp"
#include "tests/conformance/ops/attention_cases.hpp"
#include "tests/conformance/product.hpp"
#include "tests/conformance/random.hpp"

namespace anywarp::conformance {
namespace paged {
namespace {

Case benchmark(i64 batch, i64 prefix, i64 tokens, const std::string& layout, Suite suite = Suite::full,
               i64 window = 0) {
  const Change change = [=](Setup& s) {
    use_model(s, layout);
    s.window = window;
  };
  const Sequences sequences(batch, {prefix, tokens});
  Case timed = large(named(fmt::format("paged.b{}.ctx{}.q{}{}.{}", batch, prefix, tokens,
                                       window > 0 ? fmt::format(".w{}", window) : "", layout),
                           sequences, change));
  timed.suite = suite;
  timed.shape = {
      {"b", batch}, {"ctx", prefix}, {"q", tokens}, {"window", window}, {"split", layout == "split" ? 1 : 0}};
  timed.work = setup_of(sequences, change).work();
  timed.audited = prefix == 2048 && (batch == 32 || tokens == 2048);
  return timed;
}

/// The benchmark's model, with whichever of its sizes are given changed.
Case own_model(const std::map<std::string, i64>& size) {
  if (size.at("b") > 1000000 || size.at("b") * size.at("q") > 30000000) {
    fail("shape: b may be 1000000 at most, and b x q 30000000");
  }
  const i64 prefix = size_or(size, "ctx", 0);
  const std::string layout = size_or(size, "split", 1) != 0 ? "split" : "nhd";
  Case timed = benchmark(size.at("b"), prefix, size.at("q"), layout, Suite::full, size_or(size, "window", 0));
  const Shape usual{{"heads", 64}, {"kv_heads", 8}, {"head_size", 128}, {"page", 16}, {"bf16", 0}, {"fp8", 0}};
  if (std::none_of(usual.begin(), usual.end(), [&](const auto& own) { return size.count(own.first) > 0; }))
    return timed;
  Shape given;
  for (const auto& [key, otherwise] : usual) given.emplace_back(key, size_or(size, key, otherwise));
  const std::map<std::string, i64> model(given.begin(), given.end());
  Setup setup{Sequences(size.at("b"), {prefix, size.at("q")})};
  use_model(setup, layout);
  setup.window = size_or(size, "window", 0);
  setup.heads = model.at("heads");
  setup.kv_heads = model.at("kv_heads");
  setup.head_size = model.at("head_size");
  setup.page = model.at("page");
  setup.half = model.at("bf16") != 0 ? DType::bf16 : DType::f16;
  setup.fp8 = model.at("fp8") != 0;
  if (std::min({setup.heads, setup.kv_heads, setup.head_size, setup.page}) < 1 ||
      std::max(setup.heads, setup.page) > 1 << 20) {
    fail("shape: heads, kv_heads, head_size and page must be from 1 to {}", 1 << 20);
  }
  if (setup.heads % setup.kv_heads != 0 || setup.head_size % 8 != 0 || setup.head_size > 512) {
    fail(
        "{} heads over {} of size {}: the first must be a multiple of the second, and the size a multiple of 8 up to "
        "512",
        setup.heads, setup.kv_heads, setup.head_size);
  }
  if (setup.fp8 && layout == "split" && setup.head_size % 16 != 0)
    fail("shape: head_size is {}; an fp8 cache in the split layout needs a multiple of 16", setup.head_size);
  if (given != usual) {
    timed.name += fmt::format(".h{}.kv{}.d{}.p{}.{}{}", setup.heads, setup.kv_heads, setup.head_size, setup.page,
                              to_string(setup.half), setup.fp8 ? ".fp8" : "");
  }
  timed.shape.insert(timed.shape.end(), given.begin(), given.end());
  timed.make = [setup] { return setup.problem(); };
  timed.work = setup.work();
  return timed;
}

Case random_case(int seed) {
  return named(fmt::format("random.{}", seed), {}, [=](Setup& s) {
    Dice dice(seed);
    s.seed = seed;
    s.half = dice.pick({DType::f16, DType::bf16});
    s.layout = std::array{"split", "nhd", "hnd"}[seed % 3];
    s.fp8 = seed % 4 == 3;
    s.head_size =
        s.fp8 && s.layout == "split" ? 16 * dice.between(1, 8) : 8 * dice.between(1, dice.pick<i64>({8, 16, 32}));
    const bool usual = seed >= 8 && seed % 2 == 0;  // What a native kernel takes.
    if (usual) s.head_size = dice.pick<i64>({64, 128});
    s.kv_heads = dice.between(1, 2);
    s.heads = s.kv_heads * dice.between(1, 5);
    s.page = usual ? 16 * dice.between(1, 3) : dice.pick<i64>({1, 5, 8, 16, 24});
    for (i64 b = dice.between(1, 3); b > 0; --b)
      s.sequences.push_back({dice.between(0, usual ? 600 : 150), dice.between(0, dice.pick<i64>({2, 30}))});
    s.new_keys = dice.flip();
    s.window = dice.flip() ? dice.between(1, 100) : 0;
    s.softcap = dice.pick({0.0, 0.0, 2.5});
    s.alibi = dice.between(0, 3) == 0;
    s.sinks = dice.between(0, 3) == 0;
    s.gives_bounds = dice.flip();
    s.gap = dice.between(0, 2);
    s.grain = usual ? 8 : dice.pick<i64>({1, 8, 16});
  });
}

/// As `random_case`, with what that lacks, in the shapes that native kernels take.
Case random_served_case(int seed) {
  Case tried = named(fmt::format("random.served.{}", seed), {}, [=](Setup& s) {
    Dice dice(seed);
    s.seed = seed;
    s.half = dice.pick({DType::f16, DType::bf16});
    s.head_size = dice.pick<i64>({64, 128, 256});
    s.kv_heads = dice.between(1, 3);
    s.heads = s.kv_heads * dice.between(1, 8);
    s.page = dice.pick<i64>({1, 7, 16, 16, 48});
    deal_out(s);
    s.fp8 = seed % 3 == 0;
    s.device_scales = s.fp8 && dice.flip() ? s.kv_heads : 0;
    s.new_keys = !s.fp8 && dice.flip();
    if (seed % 6 == 1) use_mla(s);
    const i64 most_tokens = dice.pick<i64>({1, 4, 200});
    const bool is_padded = dice.between(0, 3) == 0;
    for (i64 b = dice.between(1, dice.pick<i64>({3, 40})); b > 0; --b) {
      s.sequences.push_back(
          {dice.between(0, dice.pick<i64>({100, 100, 3000})), dice.between(0, dice.pick<i64>({1, most_tokens}))});
      if (is_padded) s.first_keys.push_back(dice.between(0, 120));
    }
    s.window = dice.between(0, 3) == 0 ? dice.between(1, 2000) : 0;
    s.causal = dice.between(0, 4) > 0;
    s.gate = dice.flip();
    s.sinks = dice.flip();
    s.cumulative = dice.flip();
    s.gives_bounds = dice.flip();
  });
  tried.suite = Suite::full;
  return tried;
}

std::vector<Case> full_random_checks() {
  std::vector<Case> cases;
  cases.reserve(136);
  for (int seed = 0; seed < 48; ++seed) cases.push_back(random_served_case(seed));
  for (int seed = 12; seed < 100; ++seed) {
    cases.push_back(random_case(seed));
    cases.back().suite = Suite::full;
  }
  return cases;
}

}  // namespace
}  // namespace paged

Family paged_attention_family() {
  using namespace paged;
  Family family;
  std::vector<Case>& cases = family.cases;
  for (const auto& more :
       {fault_checks(), index_checks(), type_checks(), shape_checks(), schedule_checks(), decode_checks(),
        size_checks(), mask_checks(), large_checks(), full_random_checks(), served_attention()})
    cases.insert(cases.end(), more.begin(), more.end());
  for (int seed = 0; seed < 12; ++seed) cases.push_back(random_case(seed));
  for (const std::string layout : {"nhd", "split"}) {
    for (const i64 tokens : {1, 128}) cases.push_back(benchmark(1, 256, tokens, layout, Suite::quick));
    for (const i64 tokens : {1, 128, 2048}) {
      for (const i64 prefix : {128, 512, 2048, 8192}) cases.push_back(benchmark(1, prefix, tokens, layout));
    }
    for (const i64 prefix : {2048, 8192}) cases.push_back(benchmark(32, prefix, 1, layout));
    cases.push_back(benchmark(1, 0, 8192, layout));
  }
  // How time grows with the prefix, with and without a window.
  cases.push_back(benchmark(1, 131072, 1, "nhd"));
  for (const i64 prefix : {8192, 131072}) cases.push_back(benchmark(1, prefix, 1, "nhd", Suite::full, 4096));
  family.shape_keys = {"b", "q"};
  family.optional_shape_keys = {"ctx", "window", "split", "heads", "kv_heads", "head_size", "page", "bf16", "fp8"};
  family.benchmark = own_model;
  return family;
}

}  // namespace anywarp::conformance
