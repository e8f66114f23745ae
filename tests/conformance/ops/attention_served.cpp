// The batches that servers run: bf16 on shuffled nhd pages, with the new tokens already in the cache.

#include <anywarp/paged_attention.hpp>
#include <cmath>

#include "core/fail.hpp"
#include "tests/conformance/ops/attention_paged.hpp"

namespace anywarp::conformance {
namespace {

/// bench/peers/served_attention.py makes the same lengths from these.
struct Batch {
  enum Spread {
    even,
    log_uniform,  // From 100 to 16000 keys, shuffled.
    one_long,     // The 32nd has 65536.
    growing,      // Sequence i has i + 1 times the tokens, and no prefix.
  };

  const char* name;
  i64 count, tokens, keys;  // The keys include the new tokens.
  Spread spread = even;
  i64 chunk = 0;  // The tokens of one more sequence, whose prefix is twice as long.

  std::vector<PagedSetup::Lengths> sequences() const {
    std::vector<PagedSetup::Lengths> all(count, {keys - tokens, tokens});
    for (i64 i = 0; i < count && spread != even; ++i) {
      const double share = static_cast<double>(37 * i % count) / static_cast<double>(count - 1);
      if (spread == log_uniform) all[i].prefix = std::llround(100 * std::pow(160, share)) - tokens;
      if (spread == one_long && i == 31) all[i].prefix = 65536 - tokens;
      if (spread == growing) all[i] = {0, tokens * (i + 1)};
    }
    if (chunk > 0) all.push_back({2 * chunk, chunk});
    return all;
  }
};

struct Model {
  i64 heads, kv_heads, head_size;
  bool fp8 = false;
  i64 page = 16, window = 0;
  bool sinks = false;
};

Case timed(const Batch& batch, const Model& m) {
  PagedSetup s{batch.sequences(), "nhd", DType::bf16, m.heads, m.kv_heads, m.head_size, m.page};
  s.new_keys = s.lse = false;
  s.cumulative = s.gives_bounds = true;
  s.fp8 = m.fp8;
  s.window = m.window;
  s.sinks = m.sinks;
  s.table_width = 131072 / m.page;
  s.values_in_keys = m.head_size == 576;
  s.value_size = s.values_in_keys ? 512 : m.head_size;
  const std::string heads = s.values_in_keys ? "d512plus64" : fmt::format("hkv{}.d{}", m.kv_heads, m.head_size);
  const std::string window = m.window > 0 ? fmt::format(".window{}", m.window) : "";
  Case own{fmt::format("{}.hq{}.{}.{}.page{}{}{}", batch.name, m.heads, heads, m.fp8 ? "fp8" : "bf16", m.page, window,
                       m.sinks ? ".sinks" : ""),
           &PagedAttention::operation(), [s] { return s.problem(); }, Suite::serving};
  own.large = true;
  own.audited = false;
  own.shape = {{"b", batch.count},
               {"q", batch.tokens},
               {"keys", batch.keys},
               {"spread", batch.spread},
               {"chunk", batch.chunk},
               {"heads", m.heads},
               {"kv_heads", m.kv_heads},
               {"head_size", m.head_size},
               {"value_size", s.value_size},
               {"page", m.page},
               {"window", m.window},
               {"sinks", m.sinks},
               {"fp8", m.fp8}};
  own.work = s.work();
  return own;
}

}  // namespace

std::vector<Case> served_attention() {
  const Batch even{"decode.b64.len4096", 64, 1, 4096};
  const Batch uneven{"decode.b64.logu", 64, 1, 0, Batch::log_uniform};
  const Batch many{"decode.b256.logu", 256, 1, 0, Batch::log_uniform};
  const Batch drafts{"verify.b32.q4.logu", 32, 4, 0, Batch::log_uniform};
  const Batch mixed{"mixed.b64.logu.chunk2048.prefix4096", 64, 1, 0, Batch::log_uniform, 2048};
  const Batch prompt{"prefill.b1.q4096.prefix0", 1, 4096, 4096};
  const Batch chunk{"prefill.b1.q2048.prefix8192", 1, 2048, 10240};
  const std::vector<Batch> all{{"decode.b1.len1024", 1, 1, 1024},
                               {"decode.b1.len32768", 1, 1, 32768},
                               {"decode.b64.len512.seq31len65536", 64, 1, 512, Batch::one_long},
                               {"prefill.b16.q64x1to16.prefix0", 16, 64, 0, Batch::growing},
                               even,
                               uneven,
                               many,
                               drafts,
                               mixed,
                               prompt,
                               chunk};

  std::vector<Case> cases;
  const auto add = [&](const std::vector<Batch>& batches, const Model& model) {
    for (const Batch& batch : batches) cases.push_back(timed(batch, model));
  };
  // Llama-3-8B, gpt-oss's two kinds of layer, and Qwen3.6-35B-A3B.
  add(all, {32, 8, 128});
  for (const i64 page : {1, 64}) add({even, uneven, mixed, prompt}, {32, 8, 128, false, page});
  add({uneven, mixed, prompt}, {64, 8, 64, false, 16, 0, true});
  add({uneven, many, mixed, prompt, drafts}, {64, 8, 64, false, 16, 128, true});
  add(all, {16, 2, 256});
  add({even, uneven, mixed, chunk, prompt}, {32, 8, 128, true});
  add({even, uneven, prompt}, {16, 2, 256, true});
  // DeepSeek-V3, on eight cards and on one.
  for (const i64 heads : {16, 128})
    add({{"mla.decode.b1.len8192", 1, 1, 8192}, {"mla.decode.b32.len4096", 32, 1, 4096}}, {heads, 1, 576, false, 64});
  return cases;
}

}  // namespace anywarp::conformance
