// Inputs on which attention kernels go wrong: extreme values, bad indices, sizes past 32 bits, and races.

#include <cmath>

#include "core/fail.hpp"
#include "tests/conformance/ops/attention_cases.hpp"
#include "tests/conformance/product.hpp"

namespace anywarp::conformance::paged {
namespace {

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

}  // namespace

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

std::vector<Case> large_checks() {
  // On the CPU nothing runs beside a launch, and a thousand would only take long.
  const int race_runs = build().platform.has_gpu() ? 1000 : 2;
  return {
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
}

}  // namespace anywarp::conformance::paged
