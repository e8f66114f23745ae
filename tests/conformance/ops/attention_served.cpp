// The batches that servers run: bf16 on shuffled nhd pages, with the new tokens already in the cache.

#include <anywarp/paged_attention.hpp>
#include <cmath>

#include "core/fail.hpp"
#include "tests/conformance/neighbours.hpp"
#include "tests/conformance/ops/attention_paged.hpp"

namespace anywarp::conformance {
namespace {

/// bench/peers/served_attention.py makes the same lengths from these.
struct Batch {
  enum Spread {
    even,
    log_uniform,  // From 100 keys to the longest, shuffled.
    one_long,     // The 32nd is the longest.
    growing,      // Sequence i has i + 1 times the tokens, and no prefix.
  };

  static constexpr i64 usual_longest = 16000;
  static constexpr i64 shuffle = 37;  // A prime, which must not divide the count.

  i64 count, tokens, keys;  // The keys include the new tokens.
  Spread spread = even;
  i64 chunk = 0;  // The tokens of one more sequence, whose prefix is twice as long.
  i64 longest = spread == log_uniform ? usual_longest : 0;

  std::string name() const {
    if (spread == growing) return fmt::format("prefill.b{0}.q{1}x1to{0}.prefix0", count, tokens);
    if (spread == one_long) return fmt::format("decode.b{}.len{}.seq31len{}", count, keys, longest);
    if (spread == even && tokens == 1) return fmt::format("decode.b{}.len{}", count, keys);
    if (spread == even) return fmt::format("prefill.b{}.q{}.prefix{}", count, tokens, keys - tokens);
    const std::string lengths = longest == usual_longest ? "logu" : fmt::format("logu{}", longest);
    if (chunk > 0) return fmt::format("mixed.b{}.{}.chunk{}.prefix{}", count, lengths, chunk, 2 * chunk);
    if (tokens > 1) return fmt::format("verify.b{}.q{}.{}", count, tokens, lengths);
    return fmt::format("decode.b{}.{}", count, lengths);
  }

  Batch neighbour(Dice& dice) const {
    Batch near = *this;
    for (i64* size : {&near.count, &near.tokens, &near.chunk, &near.longest}) *size = moved(dice, *size);
    if (near.count % shuffle == 0) --near.count;
    if (keys > 0) near.keys = near.tokens + moved(dice, keys - tokens);
    return near;
  }

  std::vector<PagedSetup::Lengths> sequences() const {
    std::vector<PagedSetup::Lengths> all(count, {keys - tokens, tokens});
    for (i64 i = 0; i < count && spread != even; ++i) {
      const double share = static_cast<double>(shuffle * i % count) / static_cast<double>(count - 1);
      if (spread == log_uniform)
        all[i].prefix = std::llround(100 * std::pow(static_cast<double>(longest) / 100, share)) - tokens;
      if (spread == one_long && i == 31) all[i].prefix = longest - tokens;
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

  /// With as many query heads for each KV head.
  Model neighbour(Dice& dice) const {
    Model near = *this;
    near.kv_heads = moved(dice, kv_heads);
    near.heads = heads / kv_heads * near.kv_heads;
    near.window = moved(dice, window);
    return near;
  }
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
  Case own{fmt::format("{}{}.hq{}.{}.{}.page{}{}{}", s.values_in_keys ? "mla." : "", batch.name(), m.heads, heads,
                       m.fp8 ? "fp8" : "bf16", m.page, window, m.sinks ? ".sinks" : ""),
           &PagedAttention::operation(), [s] { return s.problem(); }, Suite::serving};
  own.large = true;
  own.audited = false;
  own.shape = {{"b", batch.count},         {"q", batch.tokens},
               {"keys", batch.keys},       {"spread", batch.spread},
               {"chunk", batch.chunk},     {"longest", batch.longest},
               {"heads", m.heads},         {"kv_heads", m.kv_heads},
               {"head_size", m.head_size}, {"value_size", s.value_size},
               {"page", m.page},           {"window", m.window},
               {"sinks", m.sinks},         {"fp8", m.fp8}};
  own.work = s.work();
  return own;
}

}  // namespace

std::vector<Case> served_attention() {
  const Batch even{64, 1, 4096};
  const Batch uneven{64, 1, 0, Batch::log_uniform};
  const Batch many{256, 1, 0, Batch::log_uniform};
  const Batch drafts{32, 4, 0, Batch::log_uniform};
  const Batch mixed{64, 1, 0, Batch::log_uniform, 2048};
  const Batch prompt{1, 4096, 4096};
  const Batch chunk{1, 2048, 10240};
  const std::vector<Batch> all{{1, 1, 1024},
                               {1, 1, 32768},
                               {64, 1, 512, Batch::one_long, 0, 65536},
                               {16, 64, 0, Batch::growing},
                               even,
                               uneven,
                               many,
                               drafts,
                               mixed,
                               prompt,
                               chunk};

  std::vector<Case> cases;
  Dice dice(1);
  const auto add = [&](const std::vector<Batch>& batches, const Model& model) {
    const Model near = model.neighbour(dice);
    for (const Batch& batch : batches) {
      cases.push_back(timed(batch, model));
      cases.push_back(as_near(timed(batch.neighbour(dice), near)));
    }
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
  for (const i64 heads : {16, 128}) add({{1, 1, 8192}, {32, 1, 4096}}, {heads, 1, 576, false, 64});
  return cases;
}

}  // namespace anywarp::conformance
