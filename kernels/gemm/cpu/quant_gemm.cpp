#include <algorithm>

#include "kernels/gemm/cpu/shell.hpp"
#include "kernels/gemm/permutation.hpp"
#include "kernels/gemm/topk.hpp"

AW_BEGIN_ISA
namespace anywarp::cpu {
namespace {

using gemm::Entry;
using gemm::Format;

void run_quantised(const Task& task) {
  const gemm::Weights& w = task.p.w;
  const bool has_zeros = w.zero.data != nullptr;
  if (w.format == Format::int8 && has_zeros) return run_task<Codes::zeroed_int8>(task);
  if (w.format == Format::int8)
    return w.scale.data != nullptr ? run_task<Codes::scaled_int8>(task) : run_task<Codes::int8>(task);
  if (w.format == Format::int4) return has_zeros ? run_task<Codes::zeroed_int4>(task) : run_task<Codes::int4>(task);
  w.format == Format::fp8 ? run_task<Codes::fp8>(task) : run_task<Codes::fp4>(task);
}

void multiply_quantised(const gemm::Operands& op) { Shell::multiply(op, run_quantised); }

void gather(const Stream& /*stream*/, const gemm::Gather& items) {
  for_each_item(items.count(), 5, [&](i64 item) { items.apply<PlainMemory>(item); });
}

/// A token's best spans are kept in a heap, in its candidates' room.
void choose_spans(const gemm::Selection& s, int token, Entry* heap) {
  const auto entry = [&](int span) { return gemm::entry_of(*s.epilogue.maximum(token, span), span); };
  for (int span = 0; span < s.chosen; ++span) heap[span] = entry(span);
  std::make_heap(heap, heap + s.chosen, std::greater<>());
  for (int span = s.chosen; span < s.spans; ++span) {
    if (entry(span) < heap[0]) continue;
    std::pop_heap(heap, heap + s.chosen, std::greater<>());
    heap[s.chosen - 1] = entry(span);
    std::push_heap(heap, heap + s.chosen, std::greater<>());
  }
  for (int place = s.chosen - 1; place > 0; --place) heap[place * s.span] = heap[place];
}

/// The chosen spans' logits come from the product itself, with the stack as its output.
void select(const Stream& /*stream*/, const gemm::Selection& s, DType half) {
  const int rivals = s.chosen * s.span;
  for_each_item(s.m(), s.spans,
                [&](i64 token) { choose_spans(s, static_cast<int>(token), s.candidates + token * rivals); });
  for_each_item(i64{s.m()} * s.chosen, s.span * s.k / 20.0, [&](i64 item) {
    Entry* own = s.candidates + item * s.span;
    const int token = static_cast<int>(item / s.chosen), first = gemm::index_in(*own) * s.span;
    float logits[top_k_span];
    gemm::Problem p = s;
    p.epilogue.out = {reinterpret_cast<char*>(logits), 0, 0, 0};
    p.epilogue.out_type = DType::f32;
    run_quantised({p, half, {0, 0, token, token + 1}, first, lesser(s.span, s.n - first)});
    for (int i = 0; i < s.span; ++i) own[i] = first + i < s.n ? gemm::entry_of(rank_of(logits[i]), first + i) : 0;
  });
  for_each_item(s.m(), 10.0 * rivals, [&](i64 token) {
    Entry* own = s.candidates + token * rivals;
    std::partial_sort(own, own + s.top_k, own + rivals, std::greater<>());
    for (int place = 0; place < s.top_k; ++place) s.store_result<PlainMemory>(token, place, own[place]);
  });
}

}  // namespace
}  // namespace anywarp::cpu
AW_END_ISA

namespace anywarp::cpu {

template <>
Variant kernel<gemm::Quantised, isa>() {
  return gemm::permuting({plain_variant(multiply_quantised)}, gather).front();
}

template <>
Variant kernel<gemm::TopK, isa>() {
  return gemm::permuting({gemm::selecting(plain_variant(multiply_quantised), top_k_span, select)}, gather).front();
}

}  // namespace anywarp::cpu
