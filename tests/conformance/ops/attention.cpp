#include <anywarp/paged_attention.hpp>
#include <cmath>

#include "core/fail.hpp"
#include "tests/conformance/ops/attention_paged.hpp"
#include "tests/conformance/product.hpp"
#include "tests/conformance/random.hpp"

namespace anywarp::conformance {
namespace {

using Setup = PagedSetup;
using Sequences = std::vector<Setup::Lengths>;
using Element = Setup::Element;
using Change = std::function<void(Setup&)>;

Setup setup_of(const Sequences& sequences, const Change& change) {
  Setup setup{sequences};
  if (change) change(setup);
  return setup;
}

Case named(std::string name, const Sequences& sequences, const Change& change = nullptr, Drill drill = {}) {
  return {std::move(name), &PagedAttention::operation(), [=] { return setup_of(sequences, change).problem(); },
          Suite::quick, std::move(drill)};
}

Case large(Case tried) {
  tried.suite = Suite::full;
  tried.large = true;
  return tried;
}

/// The same memory again, after `then` has changed what is in it.
Case changing(std::string name, const Sequences& sequences, const Change& change, const Change& then, bool captured) {
  return named(std::move(name), sequences, change, {0, 0, captured, [=] {
                                                      Setup setup = setup_of(sequences, change);
                                                      then(setup);
                                                      return setup.problem();
                                                    }});
}

void use_model(Setup& s, const std::string& layout) {
  s.layout = layout;
  s.new_keys = layout == "split";
  s.heads = 64;
  s.kv_heads = 8;
  s.head_size = 128;
  s.lse = false;
  s.gives_bounds = true;
}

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
  if (setup.heads % setup.kv_heads != 0 || setup.head_size % 8 != 0 || setup.head_size > 256) {
    fail(
        "{} heads over {} of size {}: the first must be a multiple of the second, and the size a multiple of 8 up to "
        "256",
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

/// Equal scores, and v[j] = j.
double counting(const Element& e) { return e.tensor == 'v' ? static_cast<double>(e.position) : 0; }

void spoil_indices(const std::string& name, const Array& indices) {
  if (name == "block_table") indices.set(0, 1 << 30);
  if (name == "block_table") indices.set(indices.shape()[1], -1);
  if (name == "q_start") indices.set(2, -1);
  if (name == "q_start") indices.set(3, 2147483647);
  if (name == "seq_len") indices.set(4, 2147483647);
  if (name == "seq_len") indices.set(5, -2147483648.0);
  if (name == "ctx_len") indices.set(6, -5);
  // Sound by themselves, but more than the table holds.
  if (name == "seq_len" || name == "ctx_len") indices.set(7, 1000 + (name == "seq_len" ? 2 : 0));
}

/// `entry` of the first sequence's table becomes `page`.
Case bad_page(const char* name, const Sequences& sequences, i64 entry, double page, const Change& change) {
  return named(name, sequences, [=](Setup& s) {
    s.kv_heads = 1;
    s.spoil = [=](const std::string& tensor, const Array& indices) {
      if (tensor == "block_table") indices.set(entry, page);
    };
    s.bad_index = fmt::format("block_table[0, {}] is {}", entry, page);
    change(s);
  });
}

Case false_hints(const char* name, const Sequences& sequences, Setup::Lengths bounds) {
  return named(name, sequences, [=](Setup& s) {
    s.kv_heads = 1;
    s.gives_bounds = true;
    s.false_bounds = bounds;
  });
}

std::vector<Case> index_checks() {
  return {
      named("bad_index_data", Sequences(9, {20, 2}),
            [](Setup& s) {
              s.spoil = spoil_indices;
              s.bad_index = "block_table[0, 0] is 1073741824";
              s.kv_heads = 1;
            }),
      // The second sequence's 49th key would lie in the fourth entry of a table of three.
      named("table_one_page_short", {{40, 8}, {8, 40}, {5, 1}},
            [](Setup& s) {
              s.new_keys = false;
              s.gap = 1;
              s.spoil = [](const std::string& tensor, const Array& indices) {
                if (tensor == "seq_len" || tensor == "ctx_len") indices.set(1, indices.get(1) + 1);
              };
              s.bad_index = "seq_len[1] is 49";
            }),
      bad_page("bad_page_in_one_split", {{700, 1}, {30, 1}}, 29, -1, [](Setup& s) { s.sinks = true; }),
      bad_page("bad_page_among_new_tokens", {{130, 40}, {3, 2}}, 9, 13,
               [](Setup& s) {
                 s.layout = "nhd";
                 s.new_keys = false;
               }),
      false_hints("hints_too_small", {{3, 1}, {20, 70}, {9, 2}}, {0, 1}),
      false_hints("max_q_len_too_small_in_splits", {{600, 9}}, {600, 1}),
  };
}

/// i64 indices, and slopes and sinks in half.
std::vector<Case> type_checks() {
  constexpr double wrap = 0x1p32;
  const std::set<std::string> all{"block_table", "q_start", "seq_len", "ctx_len"};
  std::vector<Case> cases;
  cases.reserve(all.size());
  for (const std::string& name : all) {
    cases.push_back(named("i64_" + name, {{70, 1}, {5, 20}, {9, 0}}, [=](Setup& s) {
      s.wide = {name};
      s.kv_heads = 1;
      s.gap = 1;
    }));
  }
  for (const DType half : {DType::f16, DType::bf16}) {
    cases.push_back(
        named(fmt::format("i64_indices_and_{}_parameters", to_string(half)), {{600, 2}, {30, 1}}, [=](Setup& s) {
          s.wide = all;
          s.half = half;
          s.alibi = s.sinks = s.half_parameters = true;
          s.layout = half == DType::f16 ? "split" : "nhd";
          s.new_keys = half == DType::f16;
          s.kv_heads = 1;
          s.grain = 8;
        }));
  }
  // Each low word is left as it was, so only the high one tells that it is bad.
  cases.push_back(named("i64_pages_do_not_wrap", {{700, 1}, {30, 1}, {130, 40}, {40, 2}}, [=](Setup& s) {
    s.wide = all;
    s.kv_heads = 1;
    s.spoil = [=](const std::string& tensor, const Array& indices) {
      if (tensor != "block_table") return;
      indices.set(29, indices.get(29) + wrap);
      indices.set(2 * indices.shape()[1], indices.get(2 * indices.shape()[1]) - wrap);
    };
    s.bad_index = "block_table[0, 29] is 4294967";
  }));
  cases.push_back(named("i64_lengths_do_not_wrap", Sequences(9, {20, 2}), [=](Setup& s) {
    s.wide = all;
    s.kv_heads = 1;
    s.spoil = [=](const std::string& tensor, const Array& indices) {
      const auto add = [&](i64 b, double amount) { indices.set(b, indices.get(b) + amount); };
      if (tensor == "seq_len") add(0, wrap);
      if (tensor == "ctx_len") add(2, -wrap);
      if (tensor == "q_start") add(4, wrap);
      if (tensor != "seq_len" && tensor != "ctx_len") return;
      add(6, wrap);
      add(8, -wrap);
    };
    s.bad_index = "seq_len[0] is 4294967318";
  }));
  return cases;
}

std::vector<Case> shape_checks() {
  std::vector<Case> cases;
  for (const std::string layout : {"split", "nhd", "hnd"}) {
    cases.push_back(named("decode_and_prefill_mixed." + layout, {{70, 1}, {5, 37}, {9, 0}, {0, 3}}, [=](Setup& s) {
      s.layout = layout;
      s.new_keys = layout == "split";
      s.half = layout == "hnd" ? DType::bf16 : DType::f16;
      s.heads = 4;
      s.kv_heads = 1;
      s.head_size = 128;
      s.gap = 1;
    }));
    cases.push_back(named("fp8_cache." + layout, {{75, 3}}, [=](Setup& s) {
      s.layout = layout;
      s.fp8 = true;
      s.half = layout == "nhd" ? DType::bf16 : DType::f16;
    }));
  }
  cases.push_back(named("fnuz_cache", {{75, 3}}, [](Setup& s) {
    s.fp8 = true;
    s.fp8_type = DType::fp8_fnuz;
    // Some saturate, at the bytes that are NaN in e4m3fn.
    s.value = [](const Element& e) { return e.tensor == 'v' ? 150 * e.value : e.value; };
  }));
  const auto with_heads = [&](const Sequences& sequences, i64 heads, i64 kv_heads, i64 size) {
    cases.push_back(named(fmt::format("heads_{}_over_{}.d{}", heads, kv_heads, size), sequences, [=](Setup& s) {
      s.heads = heads;
      s.kv_heads = kv_heads;
      s.head_size = size;
    }));
  };
  with_heads({{293, 3}}, 1, 1, 96);
  with_heads({{20, 21}}, 7, 1, 80);
  with_heads({{33, 2}}, 6, 2, 8);
  with_heads({{40, 9}}, 2, 1, 256);
  with_heads({{3, 2}}, 150, 1, 16);
  // More units than any card has multiprocessors, so that a persistent block takes several.
  cases.push_back(named("many_units", Sequences(70, {17, 1}), [](Setup& s) {
    s.sequences[3] = {500, 70};
    s.page = 32;
  }));
  cases.push_back(named("window_starts_within_a_chunk", {{301, 2}}, [](Setup& s) {
    s.window = 171;
    s.head_size = 128;
  }));
  cases.push_back(named("no_sequences", {}, [](Setup& s) { s.rows = 2; }));
  cases.push_back(named("no_tokens", {{4, 0}}));
  cases.push_back(named("shared_pages", {{20, 1}, {16, 2}}, [](Setup& s) { s.shares_first_page = true; }));
  cases.push_back(named("long_prefix_in_parts", {{1100, 2}, {30, 1}}, [](Setup& s) {
    s.kv_heads = 1;
    s.sinks = true;
  }));
  // Decoding over keys enough for clusters to share them, and for more of those than are merged at a time.
  cases.push_back(named("decode_in_clusters", {{4700, 1}}, [](Setup& s) {
    s.heads = 48;
    s.kv_heads = 4;
    s.alibi = s.sinks = true;
  }));
  cases.push_back(named("decode_in_clusters_of_ragged_lengths", {{9000, 1}, {40, 2}},
                        [](Setup& s) {
                          s.layout = "nhd";
                          s.heads = 3;
                          s.kv_heads = 1;
                        },
                        {1, 2}));
  // Few units over many keys, which a native kernel shares out within pairs of blocks.
  cases.push_back(named("two_parts", {{170, 40}, {20, 3}}, [](Setup& s) {
    s.heads = 3;
    s.kv_heads = 1;
    s.gives_bounds = true;
  }));
  cases.push_back(named("more_sequences_than_lanes", Sequences(66, {0, 0}), [](Setup& s) {
    s.sequences[1] = s.sequences[65] = {2, 35};
    s.kv_heads = 1;
  }));
  return cases;
}

std::vector<Case> fault_checks() {
  const auto valued = [](const char* name, const Sequences& sequences,
                         const std::function<double(const Element&)>& value, const Change& change = nullptr) {
    return named(name, sequences, [=](Setup& s) {
      s.value = value;
      s.heads = s.kv_heads = 1;
      if (change) change(s);
    });
  };
  const auto with_nan = [](char tensor) {
    return changing(
        fmt::format("nan_stays_in_its_sequence.{}", tensor), {{20, 3}, {18, 2}, {1, 2}}, nullptr,
        [=](Setup& s) {
          s.value = [=](const Element& e) {
            return e.tensor == tensor && e.sequence == 1 && e.position == (tensor == 'q' ? 19 : 0) && e.d == 5
                       ? NAN
                       : e.value;
          };
        },
        false);
  };
  const auto roomy = [](Setup& s) { s.rows = s.table_width = s.pages = 24; };
  const auto windowed = [](Setup& s) { s.window = 4; };
  const auto in_bf16 = [](Setup& s) { s.half = DType::bf16; };
  return {
      // First, so that its capture holds the process's first launch of each variant.
      changing(
          "first_call_in_graph", {{30, 2}, {5, 9}}, roomy,
          [](Setup& s) {
            s.sequences = {{3, 17}, {260, 1}};
          },
          true),
      with_nan('q'),
      with_nan('k'),
      with_nan('v'),
      valued("scores_below_minus_50000", {{150, 2}},
             [](const Element& e) {
               if (e.tensor == 'v') return e.value;
               return e.d == 0 ? (e.tensor == 'q' ? 1024 : -512) : e.d == 1 ? std::round(3 * e.value) : 0;
             }),
      valued(
          "scores_past_2_to_the_40", {{150, 2}},
          [](const Element& e) {
            return e.tensor == 'v' ? e.value : e.d > 0 ? 0 : std::ldexp(std::round(2 * e.value), 24);
          },
          in_bf16),
      valued("weights_below_f16", {{200, 1}},
             [](const Element& e) {
               if (e.tensor == 'v') return e.position == 0 ? 0 : 1000 * e.value;
               return e.d > 0 ? 0.0 : e.tensor == 'q' ? 8 : e.position == 0 ? 15 : 0;
             }),
      valued(
          "bf16_keeps_its_range", {{70, 3}},
          [](const Element& e) {
            return std::ldexp(e.value, e.tensor == 'q' ? 60 : e.tensor == 'k' ? -60 : static_cast<int>(e.d) * 3 - 90);
          },
          in_bf16),
      named("first_blocks_wholly_masked", {{200, 40}}, windowed),
      valued("window_is_not_off_by_one", {{9, 1}}, counting, windowed),
      valued("lse_is_a_natural_log", {{1, 1}}, counting),
      named("scale_of_zero", {{10, 3}}, [](Setup& s) { s.scale = 0; }),
      named("negative_scale", {{10, 3}}, [](Setup& s) { s.scale = -0.25; }),
      named("softcap_alibi_and_sinks", {{90, 5}},
            [](Setup& s) {
              s.softcap = 30;
              s.alibi = s.sinks = true;
            }),
      named("same_bits_20_times", {{330, 1}}, [](Setup& s) { s.heads = s.kv_heads = 1; }, {1, 20}),
      named("threads_and_streams", {{20, 2}}, nullptr, {8, 1}),
  };
}

std::vector<Case> full_checks() {
  // On the CPU nothing runs beside a launch, and a thousand would only take long.
  const int race_runs = build().platform.has_gpu() ? 1000 : 2;
  std::vector<Case> cases{
      large(named("70000_sequences", Sequences(70000, {2, 1}),
                  [](Setup& s) {
                    s.sequences.back().tokens = 100;
                    s.head_size = s.page = 8;
                    s.kv_heads = 1;
                  })),
      large(named("pages_past_2_to_the_31", {{100, 2}},
                  [](Setup& s) {
                    use_model(s, "nhd");
                    s.pages = 131072 + 4;
                  })),
      // The false hint keeps the keys from being split, so that one accumulator takes them all.
      large(named("values_of_one_sign", {{131072, 2}},
                  [](Setup& s) {
                    s.heads = 1;
                    s.kv_heads = 1;
                    s.one_sign = s.gives_bounds = true;
                    s.false_bounds = {0, 1};
                    s.scale = 0.01;
                    s.value = [](const Element& e) { return e.tensor == 'v' ? uniform_of(e.value) : e.value; };
                  })),
      large(named("pipeline_races", Sequences(6, {700, 60}), [](Setup& s) { use_model(s, "split"); }, {2, race_runs})),
      large(named("decode_races", {{5000, 1}}, [](Setup& s) { use_model(s, "nhd"); }, {2, race_runs})),
  };
  for (int seed = 12; seed < 100; ++seed) {
    cases.push_back(random_case(seed));
    cases.back().suite = Suite::full;
  }
  return cases;
}

}  // namespace

Family paged_attention_family() {
  Family family;
  std::vector<Case>& cases = family.cases;
  for (const auto& more : {fault_checks(), index_checks(), type_checks(), shape_checks(), full_checks()})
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
