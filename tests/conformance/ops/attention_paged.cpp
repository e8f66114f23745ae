#include "tests/conformance/ops/attention_paged.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/fail.hpp"
#include "tests/conformance/ops/attention_reference.hpp"
#include "tests/conformance/ops/cache_shape.hpp"
#include "tests/conformance/product.hpp"
#include "tests/conformance/random.hpp"

namespace anywarp::conformance {
namespace {

constexpr double untouched = 7, fp8_k_scale = 0.75, fp8_v_scale = 1.5;

struct PagedData {
  PagedSetup s;
  CacheShape cache;
  Array q, k, v, k_cache, v_cache, table, q_start, seq_len, ctx_len, cu_seqlens, first_key, slopes, sinks, gate;
  std::vector<i64> starts;  // q_start before it is spoiled.

  explicit PagedData(PagedSetup setup);

  i64 batch() const { return static_cast<i64>(s.sequences.size()); }
  i64 first_seen(i64 b, i64 position) const {
    return std::max(s.window > 0 ? position - s.window + 1 : 0, s.first_keys.empty() ? 0 : s.first_keys[b]);
  }
  i64 end_seen(i64 b, i64 position) const {
    const i64 length = s.sequences[b].prefix + s.sequences[b].tokens;
    return s.causal ? position + 1 : s.window > 0 ? std::min(position + s.window, length) : length;
  }
  /// Of an fp8 cache.
  double scale_of(bool values, i64 head) const {
    return (values ? fp8_v_scale : fp8_k_scale) + (s.device_scales > 1 ? 0.125 * static_cast<double>(head) : 0);
  }
  i64 cached(i64 b) const { return s.sequences[b].prefix + (s.new_keys ? 0 : s.sequences[b].tokens); }
  static i64 at(const Array& indices, i64 index) { return static_cast<i64>(indices.get(index)); }
  i64 row_of(i64 b, i64 position) const { return at(q_start, b) + position - s.sequences[b].prefix; }

  i64 page_of(i64 b, i64 position) const { return at(table, b * s.table_width + position / s.page); }
  bool is_bad(i64 page) const { return page < 0 || page >= cache.pages; }
  i64 slot_of(i64 b, i64 position) const { return page_of(b, position) * s.page + position % s.page; }

  /// Whether its lengths are as they were made.
  bool is_sound(i64 b) const {
    const PagedSetup::Lengths& own = s.sequences[b];
    if (s.unsound.count(b) > 0 || (first_key.present() && at(first_key, b) != s.first_keys[b])) return false;
    return at(ctx_len, b) == own.prefix && at(seq_len, b) == own.prefix + own.tokens && at(q_start, b) == starts[b];
  }

  /// Whether the token at `position` sees a page that the cache lacks.
  bool sees_bad_page(i64 b, i64 position) const {
    for (i64 key = first_seen(b, position); key < std::min(end_seen(b, position), cached(b)); ++key) {
      if (is_bad(page_of(b, key))) return true;
    }
    return false;
  }

  void deal_pages();
  void draw(char tensor, i64 b, i64 position) const;
  void read(bool values, i64 b, i64 position, i64 head, double* vector) const;
  Array first_contents(DType dtype, const Dims& shape) const;
  void expect_nans(Expected& expected) const;
  Expectations reference() const;
};

PagedData::PagedData(PagedSetup setup) : s(std::move(setup)) {
  const auto indices = [&](const char* name, auto value) {
    return Array::generate(s.index_type(name), {batch()},
                           [&](i64 b) { return static_cast<double>(value(s.sequences[b], b)); });
  };
  // Later sequences take earlier rows, where they may.
  starts.resize(batch());
  i64 rows = 0;
  for (i64 i = 0; i < batch(); ++i) {
    const i64 b = s.cumulative ? i : batch() - 1 - i;
    starts[b] = rows + s.gap;
    rows = starts[b] + s.sequences[b].tokens;
    s.table_width = std::max(s.table_width, (cached(b) + s.page - 1) / s.page);
  }
  s.rows = std::max(s.rows, rows);
  q_start = indices("q_start", [&](auto /*own*/, i64 b) { return starts[b]; });
  seq_len = indices("seq_len", [](auto own, i64 /*b*/) { return own.prefix + own.tokens; });
  ctx_len = indices("ctx_len", [](auto own, i64 /*b*/) { return own.prefix; });
  if (s.cumulative) {
    cu_seqlens = Array::generate(s.index_type("cu_seqlens"), {batch() + 1},
                                 [&](i64 b) { return static_cast<double>(b < batch() ? starts[b] : rows); });
  }
  if (!s.first_keys.empty()) first_key = indices("first_key", [&](auto /*own*/, i64 b) { return s.first_keys[b]; });
  deal_pages();

  q = all_nan(s.half, {s.rows, s.heads, s.head_size});
  k = all_nan(s.half, {s.new_keys ? s.rows : 0, s.kv_heads, s.head_size});
  v = all_nan(s.half, {s.new_keys ? s.rows : 0, s.kv_heads, s.size_of('v')});
  k_cache = all_nan(cache.dtype, cache.shape(false));
  // A huge cache is its own values, which halves the memory that it needs here.
  const bool is_shared = s.values_in_keys || (s.layout == "nhd" && k_cache.bytes() > 2048 * MiB);
  v_cache = is_shared ? k_cache : all_nan(cache.dtype, cache.shape(true));
  for (i64 b = 0; b < batch(); ++b) {
    const auto [prefix, tokens] = s.sequences[b];
    const i64 first = std::min(first_seen(b, prefix), prefix);
    parallel_ranges(tokens > 0 ? prefix + tokens - first : 0, 256, [&, b, prefix = prefix](i64 begin, i64 end) {
      for (i64 position = first + begin; position < first + end; ++position) {
        if (position >= prefix) draw('q', b, position);
        if (position < first_seen(b, prefix)) continue;
        draw('k', b, position);
        if (!s.values_in_keys || position >= cached(b)) draw('v', b, position);
      }
    });
  }
  const DType parameter = s.half_parameters ? s.half : DType::f32;
  if (s.alibi)
    slopes = Array::generate(parameter, {s.heads}, [](i64 h) { return std::exp2(-1 - static_cast<double>(h % 8)); });
  if (s.sinks) sinks = normal_array(parameter, {s.heads}, s.seed + 50, 3);
  if (s.gate) gate = normal_array(s.half, {s.rows, s.heads, s.size_of('v')}, s.seed + 51, 4);
  if (!s.spoil) return;
  if (s.cumulative) s.spoil("cu_seqlens", cu_seqlens);
  if (first_key.present()) s.spoil("first_key", first_key);
  s.spoil("block_table", table);
  s.spoil("q_start", q_start);
  s.spoil("seq_len", seq_len);
  s.spoil("ctx_len", ctx_len);
}

void PagedData::deal_pages() {
  table = Array::generate(s.index_type("block_table"), {batch(), s.table_width},
                          [](i64 i) { return i % 2 == 0 ? 2000000000 : -77; });
  std::vector<i64> entries;
  for (i64 b = 0; b < batch(); ++b) {
    const i64 first = first_seen(b, s.sequences[b].prefix);
    if (s.sequences[b].tokens == 0 || first >= cached(b)) continue;
    for (i64 entry = first / s.page; entry * s.page < cached(b); ++entry) entries.push_back(b * s.table_width + entry);
  }
  Dice dice(s.seed);
  const auto used = static_cast<i64>(entries.size());
  for (i64 i = used - 1; i > 0; --i) std::swap(entries[i], entries[dice.between(0, i)]);
  // The last page is dead.
  cache = {s.layout,
           s.fp8 ? s.fp8_type : s.half,
           std::max(s.pages, used + 1),
           s.page,
           s.kv_heads,
           s.head_size,
           s.size_of(s.values_in_keys ? 'k' : 'v')};
  for (i64 i = 0; i < used; ++i) table.set(entries[i], static_cast<double>(cache.pages - 2 - i));
  for (i64 b = 1; s.shares_first_page && b < batch(); ++b) table.set(b * s.table_width, table.get(0));
}

void PagedData::draw(char tensor, i64 b, i64 position) const {
  const i64 heads = tensor == 'q' ? s.heads : s.kv_heads;
  const i64 size = s.size_of(tensor);
  const i64 count = heads * size;
  std::vector<double> values(count);
  draw_normal((s.seed << 32) + 256 * b + tensor, position * count, count, 1, values.data());
  for (i64 i = 0; s.value && i < count; ++i) {
    values[i] = s.value({tensor, b, position, i / size, i % size, values[i]});
  }
  if (tensor == 'q' || position >= cached(b)) {
    (tensor == 'q' ? q : tensor == 'k' ? k : v).write(row_of(b, position) * count, count, values.data());
    return;
  }
  const i64 slot = slot_of(b, position);
  const i64 run = s.layout != "split" ? size : tensor == 'k' ? cache.x() : 1;
  for (i64 i = 0; i < count; i += run) {
    (tensor == 'k' ? k_cache : v_cache).write(cache.index(tensor == 'v', slot, i / size, i % size), run, &values[i]);
  }
}

void PagedData::read(bool values, i64 b, i64 position, i64 head, double* vector) const {
  const i64 size = s.size_of(values ? 'v' : 'k');
  if (position >= cached(b)) {
    (values ? v : k).read((row_of(b, position) * s.kv_heads + head) * size, size, vector);
    return;
  }
  if (is_bad(page_of(b, position))) {  // See `expect_nans`.
    std::fill_n(vector, size, 0);
    return;
  }
  const i64 slot = slot_of(b, position);
  const i64 run = s.layout != "split" ? size : values ? 1 : cache.x();
  for (i64 d = 0; d < size; d += run)
    (values ? v_cache : k_cache).read(cache.index(values, slot, head, d), run, vector + d);
  for (i64 d = 0; s.fp8 && d < size; ++d) vector[d] *= scale_of(values, head);
}

/// Poison in the rows that must hold numbers, and a mark in the others.
Array PagedData::first_contents(DType dtype, const Dims& shape) const {
  Array array = Array::filled(dtype, shape, untouched);
  const std::size_t row_bytes = array.bytes() / std::max<i64>(s.rows, 1);
  for (i64 b = 0; b < batch(); ++b) {
    if (!s.spoil) std::memset(array.data() + starts[b] * row_bytes, 0xff, s.sequences[b].tokens * row_bytes);
  }
  return array;
}

/// A row must be NaN if its token sees a bad page, or if it is a spoiled sequence's by both its old and its new
/// q_start. Any other row of a sequence with a bad page may be, as may those that no sound sequence has.
void PagedData::expect_nans(Expected& expected) const {
  const auto width = static_cast<i64>(expected.value.size()) / s.rows;
  bool has_bad_lengths = false;
  for (i64 b = 0; b < batch(); ++b) has_bad_lengths |= !is_sound(b);
  expected.may_be_nan.assign(expected.value.size(), has_bad_lengths);
  for (i64 b = 0; b < batch(); ++b) {
    const auto [prefix, tokens] = s.sequences[b];
    bool has_bad_page = false;
    for (i64 i = 0; i < tokens; ++i) {
      const i64 claimed = starts[b] + i - at(q_start, b);
      const bool is_nan = is_sound(b) ? sees_bad_page(b, prefix + i) : claimed >= 0 && claimed < tokens;
      if (is_nan) std::fill_n(&expected.value[(starts[b] + i) * width], width, NAN);
      has_bad_page |= is_nan;
    }
    if (is_sound(b)) std::fill_n(expected.may_be_nan.begin() + starts[b] * width, tokens * width, has_bad_page);
  }
}

Expectations PagedData::reference() const {
  // A CPU build has no second variant to check the rest against.
  const bool sampled =
      s.work().flops > 2e10 && s.work().flops > 100 * s.work().bytes && !s.lse && build().platform.has_gpu();
  std::set<i64> edges;
  for (i64 b = 0; sampled && b < batch(); ++b) {
    for (i64 i = 0; i < std::min<i64>(s.sequences[b].tokens, 8); ++i)
      edges.insert({starts[b] + i, starts[b] + s.sequences[b].tokens - 1 - i});
  }
  std::vector<i64> rows;
  for (i64 row = 0; row < s.rows; ++row) {
    if (!sampled || edges.count(row) > 0 || row % (s.rows / 32 + 1) == 0) rows.push_back(row);
  }
  const auto blank = [&](i64 width) {
    return Expected{std::vector<double>(rows.size() * width, untouched), std::vector<float>(rows.size() * width)};
  };
  const i64 size = s.size_of('v');
  Expected out = blank(s.heads * size);
  Expected lse = blank(s.heads);
  const i64 group = s.heads / s.kv_heads;
  parallel_ranges(batch() * s.kv_heads, 1, [&](i64 index, i64 /*end*/) {
    const i64 b = index / s.kv_heads;
    const i64 kv_head = index % s.kv_heads;
    if (!is_sound(b)) return;
    AttentionHead head{s.half,
                       s.head_size,
                       s.scale.value_or(1 / std::sqrt(s.head_size)),
                       s.softcap,
                       [&](i64 source, double* vector) { q.read(source * s.head_size, s.head_size, vector); },
                       [&](i64 position, double* vector) { read(false, b, position, kv_head, vector); },
                       [&](i64 position, double* vector) { read(true, b, position, kv_head, vector); }};
    head.value_size = size;
    const i64 start = at(q_start, b);
    for (auto row = std::lower_bound(rows.begin(), rows.end(), start);
         row != rows.end() && *row < start + s.sequences[b].tokens; ++row) {
      const i64 position = s.sequences[b].prefix + *row - start;
      for (i64 h = kv_head * group; h < (kv_head + 1) * group; ++h) {
        const AttentionQuery query{position,
                                   first_seen(b, position),
                                   end_seen(b, position),
                                   s.alibi ? slopes.get(h) : 0,
                                   s.sinks ? std::optional(sinks.get(h)) : std::nullopt,
                                   *row * s.heads + h,
                                   (row - rows.begin()) * s.heads + h};
        if (query.first_key < query.end_key) {
          head.queries.push_back(query);
          continue;
        }
        std::fill_n(&out.value[query.target * size], size, 0);
        lse.value[query.target] = query.sink.value_or(-INFINITY);
        lse.slack[query.target] = static_cast<float>(f32_sum_tolerance);
      }
    }
    head.attend(out, s.lse ? &lse : nullptr);
    for (const AttentionQuery& query : head.queries) {
      for (i64 d = 0; s.gate && d < size; ++d) {
        const double passed = 1 / (1 + std::exp(-gate.get(query.source * size + d)));
        out.value[query.target * size + d] *= passed;
        out.slack[query.target * size + d] *= static_cast<float>(passed);
      }
    }
  });
  if (s.one_sign) allow_for_one_sign(out, s.sequences[0].prefix + s.sequences[0].tokens);
  if (s.spoil) {
    expect_nans(out);
    expect_nans(lse);
  }
  if (sampled) {
    const i64 width = s.heads * size;
    for (std::size_t i = 0; i < out.value.size(); ++i)
      out.sampled.push_back(rows[i / width] * width + static_cast<i64>(i) % width);
    // Σ|weight · value| is taken as the values' deviation; over more than a few keys it is 0.8 of that.
    out.row_slack = [slack = rounded_operand_tolerance(s.half) * (s.fp8 ? fp8_v_scale : 1), size](
                        i64 /*row*/, float* slacks) { std::fill_n(slacks, size, slack); };
  }
  Expectations expected;
  expected["out"] = std::move(out);
  expected["lse"] = std::move(lse);
  return expected;
}

}  // namespace

Problem PagedSetup::problem() const {
  const auto data = std::make_shared<const PagedData>(*this);
  Problem made;
  Dice dice(seed);
  const auto add = [&](const char* name, const Array& values, bool strided = true) {
    if (!values.present()) return;
    made.operands.push_back(Operand::input(
        name, values, grain > 0 && strided ? random_placement(dice, values.shape(), grain) : Placement{}));
  };
  add("q", data->q);
  add("k", new_keys ? data->k : Array());
  add("v", new_keys ? data->v : Array());
  add("k_cache", data->k_cache);
  if (values_in_keys) made.operands.push_back(values_in(data->k_cache, value_size));
  add("v_cache", values_in_keys ? Array() : data->v_cache);
  for (Operand& own : made.operands) {
    if (packed && own.shape.rank() == 4)
      own.placement.strides = {kv_heads * page * 2 * head_size, page * 2 * head_size, 2 * head_size, 1};
  }
  add("block_table", data->table);
  add("q_start", cumulative ? Array() : data->q_start, false);
  add("cu_seqlens", data->cu_seqlens, false);
  add("first_key", data->first_key, false);
  add("seq_len", data->seq_len, false);
  add("ctx_len", cumulative ? Array() : data->ctx_len, false);
  add("alibi_slopes", data->slopes, false);
  add("sinks", data->sinks, false);
  add("gate", data->gate);
  for (const bool values : {false, true}) {
    const auto scale_of = [&](i64 head) { return data->scale_of(values, head); };
    if (device_scales > 0)
      add(values ? "v_scales" : "k_scales", Array::generate(DType::f32, {device_scales}, scale_of), false);
  }
  add("out", data->first_contents(half, {data->s.rows, heads, size_of('v')}));
  add("lse", lse ? data->first_contents(DType::f32, {data->s.rows, heads}) : Array());

  const auto set = [&](const char* name, auto given) { made.attributes.emplace_back(name, fmt::format("{}", given)); };
  set("layout", layout);
  set("window", window);
  set("softcap", softcap);
  if (scale) set("scale", *scale);
  if (!causal) set("causal", false);
  if (fp8 && device_scales == 0) {
    set("k_scale", fp8_k_scale);
    set("v_scale", fp8_v_scale);
  }
  if (gives_bounds) {
    Lengths most{0, 0};
    for (const Lengths& own : sequences) most = {std::max(most.prefix, own.prefix), std::max(most.tokens, own.tokens)};
    most = false_bounds.value_or(most);
    set("max_q_len", most.tokens);
    set("max_seq_len", most.prefix + most.tokens);
  }
  made.bad_index = bad_index;
  made.reference = [data] { return data->reference(); };
  return made;
}

Work PagedSetup::work() const {
  double pairs = 0;
  double vectors = 0;
  double shared_values = 0;
  for (const auto [prefix, tokens] : sequences) {
    const i64 reach = window > 0 ? window : prefix + tokens;
    for (i64 i = 0; i < tokens; ++i) pairs += static_cast<double>(std::min(prefix + i + 1, reach));
    const i64 keys = std::min(prefix, reach - 1) + tokens;
    vectors += static_cast<double>(tokens * heads + keys * kv_heads);
    if (values_in_keys) shared_values += static_cast<double>(keys * kv_heads);
    if (fp8) vectors -= 0.5 * static_cast<double>((new_keys ? keys - tokens : keys) * kv_heads);
  }
  const auto sizes = static_cast<double>(head_size + size_of('v'));
  return {2 * (vectors * sizes - shared_values * static_cast<double>(size_of('v'))),
          2 * pairs * static_cast<double>(heads) * sizes};
}

}  // namespace anywarp::conformance
