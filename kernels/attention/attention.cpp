#include <algorithm>
#include <anywarp/encoder_attention.hpp>
#include <anywarp/paged_attention.hpp>
#include <cmath>
#include <numeric>

#include "kernels/attention/problem.hpp"
#include "kernels/paged_cache.hpp"
#include "kernels/shared_variants.hpp"

namespace anywarp {
namespace {

using attention::max_length;
using attention::Problem;

constexpr const char* paged = "paged_attention";
constexpr const char* encoder = "encoder_attention";

int extent(const Tensor& tensor, int axis) { return static_cast<int>(tensor.shape(axis)); }

float scale_of(std::optional<float> given, int head_size) {
  return given.value_or(static_cast<float>(1 / std::sqrt(head_size)));
}

void check_not_negative(const char* operation, const char* name, double value) {
  if (value < 0) fail("{}: {} is {}; it must be 0 or more", operation, name, value);
}

/// Rows and tiles are counted in 32 bits.
void check_row_count(const char* operation, const char* what, double rows) {
  if (rows > Tensor::max_extent)
    fail("{}: {} is {:.0f}; it may be {} at most", operation, what, rows, Tensor::max_extent);
}

void check_queries(const PagedAttention& op) {
  Argument(paged, "q", op.q).has_type({DType::f16, DType::bf16}).has_rank(3, "[T, Hq, D]").has_contiguous_rows();
  check_head_size(paged, "q", op.q.shape(2));
}

void check_sequences(const PagedAttention& op) {
  const Argument table(paged, "block_table", op.block_table);
  table.has_type({DType::i32, DType::i64}).has_rank(2, "[B, max pages]").has_contiguous_rows();
  if (op.cu_seqlens.present() && (op.q_start.present() || op.ctx_len.present())) {
    fail("{}: cu_seqlens takes the place of q_start and ctx_len, and {} is given too", paged,
         op.q_start.present() ? "q_start" : "ctx_len");
  }
  if (!op.cu_seqlens.present() && !(op.q_start.present() && op.ctx_len.present())) {
    fail("{}: the input {} is missing; give q_start and ctx_len, or cu_seqlens", paged,
         op.q_start.present() ? "ctx_len" : "q_start");
  }
  const auto check = [&](const char* name, const Tensor& lengths, i64 extra, const char* why) {
    if (!lengths.present()) return;
    Argument(paged, name, lengths)
        .has_type({DType::i32, DType::i64})
        .has_shape({op.block_table.shape(0) + extra}, table, why)
        .has_contiguous_rows();
  };
  check("q_start", op.q_start, 0, "one for each sequence");
  check("seq_len", op.seq_len, 0, "one for each sequence");
  check("ctx_len", op.ctx_len, 0, "one for each sequence");
  check("first_key", op.first_key, 0, "one for each sequence");
  check("cu_seqlens", op.cu_seqlens, 1, "one for each sequence, and their total");
  check_row_count(paged, "(T + B) x Hq",
                  static_cast<double>((op.q.shape(0) + op.block_table.shape(0)) * op.q.shape(1)));
}

void check_paged(const PagedAttention& op) {
  check_queries(op);
  const PagedCache cache(op);
  cache.check(paged, "q", op.q);
  if (cache.heads() == 0 || op.q.shape(1) % cache.heads() != 0) {
    fail("{}: q has {} heads and k_cache has {}; the first must be a multiple of the second", paged, op.q.shape(1),
         cache.heads());
  }
  if (op.k.present() != op.v.present()) fail("{}: k and v go together; give both, or neither", paged);
  const Argument q(paged, "q", op.q);
  const auto check_optional = [&](const char* name, const Tensor& tensor, std::initializer_list<DType> types,
                                  const Dims& shape, const char* why) {
    if (tensor.present()) Argument(paged, name, tensor).has_type(types).has_shape(shape, q, why).has_contiguous_rows();
  };
  const Dims keys{op.q.shape(0), cache.heads(), op.q.shape(2)};
  check_optional("k", op.k, {op.q.dtype()}, keys, "its tokens and head size, with the cache's heads");
  check_optional("v", op.v, {op.q.dtype()}, {op.q.shape(0), cache.heads(), cache.value_size()},
                 "its tokens, with v_cache's heads and head size");
  check_optional("alibi_slopes", op.alibi_slopes, {op.q.dtype(), DType::f32}, {op.q.shape(1)}, "one for each head");
  check_optional("sinks", op.sinks, {op.q.dtype(), DType::f32}, {op.q.shape(1)}, "one for each head");
  const Dims results{op.q.shape(0), op.q.shape(1), cache.value_size()};
  check_optional("out", op.out, {op.q.dtype()}, results, "its tokens and heads, with v_cache's head size");
  check_optional("gate", op.gate, {op.q.dtype()}, results, "its tokens and heads, with v_cache's head size");
  check_optional("lse", op.lse, {DType::f32}, {op.q.shape(0), op.q.shape(1)}, "one for each token and head");
  check_sequences(op);
  check_not_negative(paged, "window", op.window);
  check_not_negative(paged, "softcap", op.softcap);
  check_not_negative(paged, "max_q_len", op.max_q_len);
  check_not_negative(paged, "max_seq_len", op.max_seq_len);
}

Tensor paged_output(const PagedAttention& op, std::string_view output) {
  check_queries(op);
  if (output == "lse") return {nullptr, DType::f32, {op.q.shape(0), op.q.shape(1)}, op.q.device()};
  const PagedCache cache(op);
  cache.check(paged, "q", op.q);
  return {nullptr, op.q.dtype(), {op.q.shape(0), op.q.shape(1), cache.value_size()}, op.q.device()};
}

Problem paged_problem(const PagedAttention& op) {
  const PagedCache cache(op);
  Problem p{HeadVectors::of_tokens(op.gate),
            cache.key_scale(),
            cache.value_scale(),
            IndexVector::of(op.first_key),
            HeadVectors::of_tokens(op.q),
            HeadVectors::of_tokens(op.k),
            HeadVectors::of_tokens(op.v),
            cache.keys(),
            cache.values(),
            HeadVectors::of_tokens(op.out),
            MatrixStack::of(op.block_table),
            op.lse.present() ? MatrixStack::of(op.lse) : MatrixStack{},
            IndexVector::of(op.cu_seqlens.present() ? op.cu_seqlens : op.q_start),
            IndexVector::of(op.seq_len),
            IndexVector::of(op.ctx_len)};
  p.has_gate = op.gate.present();
  p.has_cu_seqlens = op.cu_seqlens.present();
  if (p.has_cu_seqlens && p.q_start.data != nullptr) p.ctx_len = {attention::address_of(p.q_start, 1), p.q_start.wide};
  p.has_first_key = op.first_key.present();
  p.has_plain_lengths = !(p.has_cu_seqlens || p.has_first_key || p.q_start.wide || p.seq_len.wide || p.ctx_len.wide);
  p.head_size = extent(op.q, 2);
  p.value_size = cache.value_size();
  const float scale = scale_of(op.scale, p.head_size);
  p.scoring = {scale,
               op.softcap,
               op.softcap > 0 ? 1 / op.softcap : 0,
               FloatVector::of(op.alibi_slopes),
               FloatVector::of(op.sinks),
               std::isnormal(scale) && scale > 0 && op.softcap == 0 && !op.alibi_slopes.present()};
  p.scoring.rate = p.scoring.plain ? scale * log2_e : log2_e;
  p.sequences = extent(op.block_table, 0);
  p.tokens = extent(op.q, 0);
  p.kv_heads = cache.heads();
  p.group = extent(op.q, 1) / p.kv_heads;
  p.pages = cache.pages();
  p.page_size = cache.page_size();
  p.table_width = extent(op.block_table, 1);
  p.behind = op.window > 0 ? lesser(op.window - 1, max_length) : max_length;
  p.ahead = op.causal ? 0 : p.behind;
  p.expected_tokens = op.max_q_len > 0 ? lesser(op.max_q_len, p.tokens) : p.tokens;
  p.has_new_keys = op.k.present();
  const i64 most_keys = lesser<i64>(p.capacity() + (p.has_new_keys ? p.expected_tokens : 0), max_length);
  p.has_key_hint = op.max_seq_len > 0;
  p.expected_keys = static_cast<int>(op.max_seq_len > 0 ? lesser<i64>(op.max_seq_len, most_keys) : most_keys);
  p.half = op.q.dtype();
  p.has_wide_table = op.block_table.dtype() == DType::i64;
  p.values_run_along_tokens = cache.values_run_along_tokens();
  p.values_are_in_keys = cache.values_are_in_keys();
  return p;
}

void check_rows_are_disjoint(const std::vector<i64>& starts, const std::vector<int>& counts) {
  std::vector<std::size_t> order(counts.size());
  std::iota(order.begin(), order.end(), 0);
  order.erase(std::remove_if(order.begin(), order.end(), [&](std::size_t b) { return counts[b] == 0; }), order.end());
  std::sort(order.begin(), order.end(), [&](std::size_t a, std::size_t b) { return starts[a] < starts[b]; });
  for (std::size_t i = 1; i < order.size(); ++i) {
    const std::size_t before = order[i - 1];
    if (starts[order[i]] < starts[before] + counts[before]) {
      fail("{}: q_start[{}] is {}, which lies within the {} rows that sequence {} has from row {}", paged, order[i],
           starts[order[i]], counts[before], before, starts[before]);
    }
  }
}

/// The prefixes that a running total of new tokens leaves.
std::vector<i64> prefixes_of(const std::vector<i64>& totals, const std::vector<i64>& lengths, int rows) {
  for (std::size_t b = 0; b < totals.size(); ++b) {
    const i64 least = b > 0 ? totals[b - 1] : 0;
    if (totals[b] < least || totals[b] > rows)
      fail("{}: cu_seqlens[{}] is {}; it must be from {} to q's {} rows", paged, b, totals[b], least, rows);
  }
  std::vector<i64> prefixes(lengths.size());
  for (std::size_t b = 0; b < lengths.size(); ++b) {
    const i64 count = totals[b + 1] - totals[b];
    if (lengths[b] < count)
      fail("{}: seq_len[{}] is {}; cu_seqlens gives it {} new tokens", paged, b, lengths[b], count);
    prefixes[b] = lengths[b] - count;
  }
  return prefixes;
}

void check_paged_indices(const PagedAttention& op) {
  const Problem p = paged_problem(op);
  const std::vector<i64> starts = read_indices(p.has_cu_seqlens ? op.cu_seqlens : op.q_start);
  const std::vector<i64> lengths = read_indices(op.seq_len);
  const std::vector<i64> prefixes =
      p.has_cu_seqlens ? prefixes_of(starts, lengths, p.tokens) : read_indices(op.ctx_len);
  const std::vector<i64> first_keys = p.has_first_key ? read_indices(op.first_key) : std::vector<i64>(p.sequences);
  const std::vector<i64> table = read_indices(op.block_table);
  std::vector<int> counts(p.sequences);
  for (int b = 0; b < p.sequences; ++b) {
    if (lengths[b] < 0 || lengths[b] > max_length) {
      fail("{}: seq_len[{}] is {}; it must be from 0 to {}", paged, b, lengths[b], max_length);
    }
    if (prefixes[b] < 0 || prefixes[b] > lengths[b]) {
      fail("{}: ctx_len[{}] is {}; it must be from 0 to its seq_len, {}", paged, b, prefixes[b], lengths[b]);
    }
    if (first_keys[b] < 0 || first_keys[b] > INT32_MAX)
      fail("{}: first_key[{}] is {}; it must be from 0 to {}", paged, b, first_keys[b], INT32_MAX);
    counts[b] = static_cast<int>(lengths[b] - prefixes[b]);
    if (counts[b] == 0) continue;
    if (starts[b] < 0 || counts[b] > p.tokens - starts[b]) {
      fail("{}: q_start[{}] is {}; its {} new tokens must lie within q's {} rows", paged, b, starts[b], counts[b],
           p.tokens);
    }
    const auto cached = static_cast<int>(p.has_new_keys ? prefixes[b] : lengths[b]);
    if (cached > p.capacity()) {
      fail("{}: {}[{}] is {}; block_table and the cache hold {} tokens a sequence", paged,
           p.has_new_keys ? "ctx_len" : "seq_len", b, cached, p.capacity());
    }
    const auto first_seen = static_cast<int>(greater(prefixes[b] - p.behind, first_keys[b]));
    for (int entry = first_seen / p.page_size; first_seen < cached && entry <= (cached - 1) / p.page_size; ++entry) {
      const i64 page = table[i64{b} * p.table_width + entry];
      if (page < 0 || page >= p.pages) {
        fail("{}: block_table[{}, {}] is {}; the cache has {} pages", paged, b, entry, page, p.pages);
      }
    }
  }
  check_rows_are_disjoint(starts, counts);
}

Tensor encoder_output(const EncoderAttention& op, std::string_view /*output*/) {
  const Argument qkv(encoder, "qkv", op.qkv);
  qkv.has_type({DType::f16, DType::bf16}).has_rank(5, "[B, L, 3, H, D]").has_contiguous_rows();
  if (op.qkv.shape(2) != 3 || op.qkv.shape(1) > max_length) {
    fail("{}: qkv has shape {}; it must be [B, L, 3, H, D], with L at most {}", encoder, to_string(op.qkv.shape()),
         max_length);
  }
  check_head_size(encoder, "qkv", op.qkv.shape(4), max_value_size);
  check_row_count(encoder, "B x L x H", static_cast<double>(op.qkv.shape(0) * op.qkv.shape(1)) * extent(op.qkv, 3));
  return {
      nullptr, op.qkv.dtype(), {op.qkv.shape(0), op.qkv.shape(1), op.qkv.shape(3) * op.qkv.shape(4)}, op.qkv.device()};
}

void check_encoder(const EncoderAttention& op) {
  const Argument qkv(encoder, "qkv", op.qkv);
  Argument(encoder, "out", op.out)
      .has_shape(encoder_output(op, "out").shape(), qkv, "[B, L, H x D]")
      .has_type({op.qkv.dtype()})
      .has_contiguous_rows();
  Argument(encoder, "lens", op.lens)
      .has_type({DType::i32, DType::i64})
      .has_shape({op.qkv.shape(0)}, qkv, "one for each sequence")
      .has_contiguous_rows();
  check_not_negative(encoder, "window", op.window);
}

Problem encoder_problem(const EncoderAttention& op) {
  Problem p{};
  p.head_size = p.value_size = extent(op.qkv, 4);
  p.q = p.k = p.v = HeadVectors::of(op.qkv, {0, 1, 3, 4});
  if (p.q.data != nullptr) {  // A plan may be made without pointers.
    p.k.data += 2 * op.qkv.stride(2);
    p.v.data += 4 * op.qkv.stride(2);
  }
  p.out = HeadVectors::of(op.out, {0, 1, -1, 2});
  p.out.head_pitch = 2 * i64{p.head_size};
  p.q_start = p.seq_len = p.ctx_len = IndexVector::of(op.lens);
  const float scale = scale_of(op.scale, p.head_size);
  p.scoring = {scale, 0, 0, {}, {}, std::isnormal(scale) && scale > 0};
  p.scoring.rate = p.scoring.plain ? scale * log2_e : log2_e;
  p.k_scale.value = p.v_scale.value = 1;
  p.sequences = extent(op.qkv, 0);
  p.tokens = p.expected_tokens = p.expected_keys = extent(op.qkv, 1);
  p.kv_heads = extent(op.qkv, 3);
  p.group = p.page_size = 1;
  p.behind = p.ahead = op.window > 0 ? lesser(op.window, max_length) : max_length;
  p.half = op.qkv.dtype();
  p.encoder = p.has_new_keys = true;
  return p;
}

void check_encoder_indices(const EncoderAttention& op) {
  const std::vector<i64> lengths = read_indices(op.lens);
  for (std::size_t b = 0; b < lengths.size(); ++b) {
    if (lengths[b] < 0 || lengths[b] > op.qkv.shape(1)) {
      fail("{}: lens[{}] is {}; it must be from 0 to L = {}", encoder, b, lengths[b], op.qkv.shape(1));
    }
  }
}

Sizes sizes_of(const Problem& p) {
  return {{"keys", lesser(p.expected_keys, p.behind + lesser(p.ahead, max_length / 2) + 1), Size::Reach::around},
          {"tokens", p.tokens, Size::Reach::up_to},
          {"sequences", p.sequences, Size::Reach::up_to},
          {"heads", i64{p.kv_heads} * p.group},
          {"kv_heads", p.kv_heads},
          {"head_size", p.head_size}};
}

}  // namespace

const Operation& paged_attention_operation() {
  using Op = PagedAttention;
  using Type = Attribute::Type;
  constexpr Rows fewer = Rows::up_to_planned;
  static const Operation operation{
      paged,
      {{"q", offsetof(Op, q), Role::input, fewer},
       {"k", offsetof(Op, k), Role::optional_input, fewer},
       {"v", offsetof(Op, v), Role::optional_input, fewer},
       {"k_cache", offsetof(Op, k_cache), Role::input},
       {"v_cache", offsetof(Op, v_cache), Role::input},
       {"block_table", offsetof(Op, block_table), Role::input, fewer},
       {"q_start", offsetof(Op, q_start), Role::optional_input, fewer},
       {"seq_len", offsetof(Op, seq_len), Role::input, fewer},
       {"ctx_len", offsetof(Op, ctx_len), Role::optional_input, fewer},
       {"alibi_slopes", offsetof(Op, alibi_slopes), Role::optional_input},
       {"sinks", offsetof(Op, sinks), Role::optional_input},
       {"cu_seqlens", offsetof(Op, cu_seqlens), Role::optional_input, fewer},
       {"first_key", offsetof(Op, first_key), Role::optional_input, fewer},
       {"k_scales", offsetof(Op, k_scales), Role::optional_input},
       {"v_scales", offsetof(Op, v_scales), Role::optional_input},
       {"gate", offsetof(Op, gate), Role::optional_input, fewer},
       {"out", offsetof(Op, out), Role::output, fewer},
       {"lse", offsetof(Op, lse), Role::optional_output, fewer}},
      {layout_attribute(offsetof(Op, layout)),
       {"scale", offsetof(Op, scale), Type::optional_real},
       {"window", offsetof(Op, window)},
       {"softcap", offsetof(Op, softcap), Type::real},
       {"k_scale", offsetof(Op, k_scale), Type::real},
       {"v_scale", offsetof(Op, v_scale), Type::real},
       Attribute::hint("max_q_len", offsetof(Op, max_q_len)),
       Attribute::hint("max_seq_len", offsetof(Op, max_seq_len)),
       {"causal", offsetof(Op, causal), Type::flag, {"false", "true"}}},
      clone_op<Op>,
      check_paged,
      paged_output,
      shared_variants(paged_problem, built_variants<Problem>()),
      check_paged_indices,
      [](const Op& op) { return sizes_of(paged_problem(op)); },
  };
  return operation;
}

const Operation& encoder_attention_operation() {
  using Op = EncoderAttention;
  static const Operation operation{
      encoder,
      {{"qkv", offsetof(Op, qkv), Role::input, Rows::up_to_planned},
       {"lens", offsetof(Op, lens), Role::input, Rows::up_to_planned},
       {"out", offsetof(Op, out), Role::output, Rows::up_to_planned}},
      {{"scale", offsetof(Op, scale), Attribute::Type::optional_real}, {"window", offsetof(Op, window)}},
      clone_op<Op>,
      check_encoder,
      encoder_output,
      shared_variants(encoder_problem, built_variants<Problem>()),
      check_encoder_indices,
      [](const Op& op) { return sizes_of(encoder_problem(op)); },
  };
  return operation;
}

const Operation& PagedAttention::operation() { return paged_attention_operation(); }
const Operation& EncoderAttention::operation() { return encoder_attention_operation(); }

}  // namespace anywarp
