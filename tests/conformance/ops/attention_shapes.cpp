// The layouts, head sizes, masks and schedules that paged_attention takes.

#include <cmath>

#include "core/fail.hpp"
#include "tests/conformance/ops/attention_cases.hpp"

namespace anywarp::conformance::paged {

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
  // Blocks that need no mask, of which some raise a row's maximum. The false hint keeps them in one part.
  cases.push_back(named("fp8_cache.scores_rise_between_blocks", {{520, 3}}, [](Setup& s) {
    s.layout = "nhd";
    s.new_keys = false;
    s.fp8 = s.gives_bounds = true;
    s.false_bounds = {{0, 3}};
    s.device_scales = s.kv_heads;
    s.half = DType::bf16;
    s.value = [](const Element& e) {
      if (e.tensor == 'v' || e.d > 0) return e.value;
      return e.tensor == 'q' ? std::ldexp(1.0, 1 + static_cast<int>(e.head)) : e.position < 300 ? 0.0 : 12.0;
    };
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

}  // namespace anywarp::conformance::paged
