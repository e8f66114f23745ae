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

/// With a table this wide and no hints, any sequence may be long, so the keys are dealt out on the device.
void deal_out(Setup& s) {
  s.table_width = 131072 / s.page;
  s.layout = "nhd";
  s.new_keys = false;
}

void use_mla(Setup& s) {
  s.layout = "nhd";
  s.new_keys = false;
  s.kv_heads = 1;
  s.head_size = 576;
  s.value_size = 512;
  s.values_in_keys = true;
}

std::vector<Case> schedule_checks() {
  const auto dealt = [](const char* name, const Sequences& sequences, const Change& change, Drill drill = {}) {
    return named(
        name, sequences,
        [=](Setup& s) {
          deal_out(s);
          change(s);
        },
        std::move(drill));
  };
  const auto roomy = [](Setup& s) {
    deal_out(s);
    s.cumulative = true;
    s.kv_heads = 1;
    s.rows = 40;
    s.pages = 150;
  };
  Sequences one_long(70, {20, 1});
  one_long[37].prefix = 2100;
  return {
      dealt("dealt.one_long_among_short", one_long, [](Setup& s) { s.kv_heads = 1; }, {1, 2}),
      dealt("dealt.even", Sequences(5, {40, 1}), [](Setup& s) { s.sinks = true; }),
      dealt("dealt.decodes_drafts_and_chunks", {{700, 1}, {0, 0}, {33, 4}, {900, 70}, {0, 70}, {300, 13}},
            [](Setup& s) {
              s.heads = 8;
              s.cumulative = s.gate = true;
            }),
      dealt("dealt.new_keys_in_the_split_layout", {{1100, 2}, {3, 9}, {600, 1}},
            [](Setup& s) {
              s.layout = "split";
              s.new_keys = s.alibi = true;
              s.gap = 1;
            }),
      dealt("dealt.bad_lengths_and_pages", {{900, 1}, {20, 2}, {400, 2}, {20, 2}},
            [](Setup& s) {
              s.spoil = [](const std::string& tensor, const Array& indices) {
                if (tensor == "block_table") indices.set(50, -3);
                if (tensor == "seq_len") indices.set(1, 2147483647);
              };
              s.bad_index = "block_table[0, 50] is -3";
            }),
      // One sequence is not dealt. It is split for a full table, and then uses only some of the parts.
      dealt("few_keys_in_a_wide_table", {{70, 1}}, [](Setup& s) { s.head_size = 128; }),
      dealt("drafts_in_a_wide_table", {{600, 9}},
            [](Setup& s) {
              s.heads = 8;
              s.kv_heads = 1;
            }),
      changing(
          "dealt.graph_replays_with_new_lengths", {{1500, 1}, {5, 1}, {90, 1}}, roomy,
          [](Setup& s) {
            s.sequences = {{3, 35}, {7, 0}, {1900, 2}};
          },
          true),
  };
}

/// Each through the kernels for few rows and for many, split and not.
std::vector<Case> size_checks() {
  std::vector<Case> cases;
  const auto add = [&](const std::string& name, const Change& change) {
    cases.push_back(named(name, {{330, 1}, {21, 35}}, [=](Setup& s) {
      s.layout = "nhd";
      s.new_keys = false;
      s.half = DType::bf16;
      s.kv_heads = 1;
      change(s);
    }));
  };
  for (const i64 size : {64, 128, 256}) {
    add(fmt::format("fp8_cache.d{}", size), [=](Setup& s) {
      s.head_size = size;
      s.fp8 = true;
      s.half = size == 64 ? DType::f16 : DType::bf16;
      s.kv_heads = s.device_scales = size == 128 ? 1 : 2;
      s.heads = 2;
      s.page = size == 64 ? 3 : 16;
      s.gate = size == 256;
      if (size == 128) deal_out(s);
    });
  }
  add("pages_of_1.d128", [](Setup& s) {
    s.head_size = 128;
    s.page = 1;
    s.new_keys = true;
  });
  add("pages_of_24.d256", [](Setup& s) {
    s.head_size = 256;
    s.page = 24;
    s.half = DType::f16;
    s.window = 300;
  });
  add("packed_cache.d256", [](Setup& s) {
    s.head_size = 256;
    deal_out(s);
    s.layout = "hnd";
    s.packed = s.gate = true;
  });
  add("values_of_128_beside_keys_of_192", [](Setup& s) {
    s.head_size = 192;
    s.value_size = 128;
    s.new_keys = true;
  });
  cases.push_back(named("values_wider_than_keys.fp8", {{40, 3}}, [](Setup& s) {
    s.head_size = 32;
    s.value_size = 264;
    s.fp8 = s.gate = true;
    s.grain = 16;
  }));
  cases.push_back(named("heads_of_512", {{40, 3}}, [](Setup& s) {
    s.head_size = 512;
    s.kv_heads = 1;
    s.half = DType::bf16;
  }));
  cases.push_back(named("mla", {{150, 1}, {3, 5}}, [](Setup& s) {
    use_mla(s);
    s.heads = 16;
    s.half = DType::bf16;
  }));
  cases.push_back(named("mla.dealt.pages_of_1", {{530, 1}, {9, 1}}, [](Setup& s) {
    s.page = 1;
    deal_out(s);
    use_mla(s);
  }));
  cases.push_back(named("mla.bad_page", {{60, 1}, {9, 1}}, [](Setup& s) {
    use_mla(s);
    s.page = 4;
    s.spoil = [](const std::string& tensor, const Array& indices) {
      if (tensor == "block_table") indices.set(3, -3);
    };
    s.bad_index = "block_table[0, 3] is -3";
  }));
  cases.push_back(named("mla.drafts_do_not_see_the_future", {{2, 3}}, [](Setup& s) {
    use_mla(s);
    s.value = [](const Element& e) { return e.tensor == 'q' ? 0 : static_cast<double>(e.position); };
  }));
  cases.push_back(named("fp8_cache.bf16_keeps_its_range", {{70, 3}}, [](Setup& s) {
    s.layout = "nhd";
    s.new_keys = false;
    s.fp8 = true;
    s.half = DType::bf16;
    s.scale = 0x1p-63;
    s.value = [](const Element& e) { return std::ldexp(e.value, e.tensor != 'q' ? 0 : e.head % 2 == 0 ? 60 : -60); };
  }));
  return cases;
}

std::vector<Case> mask_checks() {
  const auto spoiled = [](const char* name, const std::string& tensor, i64 entry, double value,
                          const std::set<i64>& unsound) {
    return named(name, Sequences(6, {20, 2}), [=](Setup& s) {
      s.cumulative = true;
      s.kv_heads = 1;
      s.first_keys.assign(6, 1);
      s.spoil = [=](const std::string& own, const Array& indices) {
        if (own == tensor) indices.set(entry, value);
      };
      s.bad_index = fmt::format("{}[{}] is {}", tensor, entry, value);
      s.unsound = unsound;
    });
  };
  return {
      // The third sequence's first tokens see no key, and none of the fourth's does.
      named("left_padding", {{300, 2}, {40, 9}, {5, 20}, {30, 2}},
            [](Setup& s) {
              s.first_keys = {147, 0, 11, 99};
            }),
      named("left_padding.dealt_with_sinks", {{900, 1}, {40, 1}, {5, 4}},
            [](Setup& s) {
              deal_out(s);
              s.first_keys = {130, 41, 7};
              s.sinks = s.cumulative = true;
              s.wide = {"first_key", "cu_seqlens"};
            }),
      named("not_causal", {{140, 40}, {0, 3}}, [](Setup& s) { s.causal = false; }),
      named("ragged_encoder", {{0, 150}, {0, 0}, {0, 7}},
            [](Setup& s) {
              s.causal = false;
              s.cumulative = true;
              s.window = 20;
              s.heads = 2;
            }),
      named("gate_in_one_part_and_in_two", {{170, 40}, {20, 3}},
            [](Setup& s) {
              s.gate = s.gives_bounds = true;
              s.kv_heads = 1;
            }),
      named("gate_misaligned", {{700, 1}},
            [](Setup& s) {
              s.gate = true;
              s.grain = 1;
            }),
      // Nothing tells whether the 1 is wrong or the 4 before it.
      spoiled("cu_seqlens_decreases", "cu_seqlens", 3, 1, {1, 2, 3}),
      spoiled("cu_seqlens_overruns", "cu_seqlens", 3, 99, {2, 3}),
      spoiled("negative_first_key", "first_key", 4, -1, {}),
  };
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
      large(named("small_pages_past_2_to_the_31", {{100, 2}},
                  [](Setup& s) {
                    use_model(s, "nhd");
                    s.page = 4;
                    s.pages = 4 * 131072 + 32;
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
      large(named("dealt_races", {{5000, 1}, {90, 300}, {700, 4}},
                  [](Setup& s) {
                    use_model(s, "nhd");
                    s.fp8 = true;
                  },
                  {2, race_runs})),
      large(named("mla_races", {{5000, 1}, {90, 3}, {700, 1}},
                  [](Setup& s) {
                    use_mla(s);
                    s.heads = 16;
                  },
                  {2, race_runs})),
      large(named("dealt.uneven_prompts", {{0, 400}, {300, 200}, {0, 0}, {2000, 1}, {5, 400}, {0, 40}, {3000, 50}},
                  [](Setup& s) {
                    use_model(s, "nhd");
                    deal_out(s);
                    s.gate = s.sinks = true;
                  },
                  {2, race_runs})),
      large(named("fp8_cache.131072_keys", {{131071, 1}},
                  [](Setup& s) {
                    use_model(s, "nhd");
                    s.fp8 = true;
                  })),
  };
  for (int seed = 0; seed < 48; ++seed) cases.push_back(random_served_case(seed));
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
  for (const auto& more : {fault_checks(), index_checks(), type_checks(), shape_checks(), schedule_checks(),
                           size_checks(), mask_checks(), full_checks(), served_attention()})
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
