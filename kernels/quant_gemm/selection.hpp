#pragma once

// quant_gemm_topk, in three launches. The product keeps only the peak of each span of neighbouring logits. A token's k
// largest lie in the k spans with the highest peaks, so those few logits are computed again, and then put in order.

#include <anywarp/quant_gemm_topk.hpp>

#include "kernels/quant_gemm/groups.hpp"

namespace anywarp::quant_gemm {

/// A rank above the complement of an index, so that the larger of two wins. 0 is no entry.
using Entry = std::uint64_t;

AW_SHARED_CODE Entry entry_of(u32 rank, int index) { return Entry{rank} << 32 | ~static_cast<u32>(index); }
AW_SHARED_CODE u32 rank_in(Entry entry) { return static_cast<u32>(entry >> 32); }
AW_SHARED_CODE int index_in(Entry entry) { return static_cast<int>(~static_cast<u32>(entry)); }

struct Leaders {
  Entry first = 0, second = 0;
};

/// Its `out` holds the peaks.
struct Selection : GroupedProblem {
  Entry* candidates;  // [M, chosen, span]
  OutputMatrix values, indices;
  int span, spans, chosen, top_k;
  int words;  // For each span. The last is its peak.

  /// The best two under `limit` of a token's spans `first`, `first + step` and so on.
  template <class Memory>
  AW_SHARED_CODE Leaders leaders(int token, int first, int step, Entry limit) const {
    Leaders best;
    // In batches whose loads are all in flight together.
    constexpr int batch = 16;
    for (i64 from = first; from < spans; from += batch * step) {
      u32 ranks[batch];
      AW_UNROLL
      for (int i = 0; i < batch; ++i)
        ranks[i] = Memory::template load<u32>(
            peak(token, (static_cast<int>(lesser<i64>(from + i * step, spans - 1)) + 1) * words - 1));
      AW_UNROLL
      for (int i = 0; i < batch; ++i) {
        const Entry entry = entry_of(ranks[i], static_cast<int>(from + i * step));
        const Entry counted = entry < limit && from + i * step < spans ? entry : 0;
        best = {greater(best.first, counted), greater(best.second, lesser(best.first, counted))};
      }
    }
    return best;
  }

  /// One lane's part of a logit, without the bias. A row past N gives 0.
  template <class T, class Memory>
  AW_SHARED_CODE float partial_logit(int token, int row, int lane, int lanes) const {
    float total = 0;
    for (int first = slice * lane; first < k && row < n(); first += slice * lanes) {
      total += nibbles ? slice_sum<T, Memory, 4>(token, row, first) : slice_sum<T, Memory, 8>(token, row, first);
    }
    return total;
  }

  template <class Memory>
  AW_SHARED_CODE Entry candidate(int row, float sum) const {
    return row < n() ? entry_of(rank_of(sum + bias.at<Memory>(row)), row) : Entry{0};
  }

  /// `place` is that of the row's span among the token's chosen ones.
  template <class Memory>
  AW_SHARED_CODE void store_candidate(int token, int place, int row, float sum) const {
    Memory::store(candidates + (i64{token} * chosen + place) * span + row % span, candidate<Memory>(row, sum));
  }

  // The last launch's items: each candidate counts those that beat it.
  AW_SHARED_CODE i64 count() const { return i64{m()} * chosen * span; }

  template <class Memory>
  AW_SHARED_CODE void apply(i64 item) const {
    const int rivals = chosen * span;
    const i64 token = item / rivals;
    const auto own = Memory::template load<Entry>(candidates + item);
    int place = 0;
    for (int rival = 0; rival < rivals; ++rival)
      place += Memory::template load<Entry>(candidates + token * rivals + rival) > own ? 1 : 0;
    store_result<Memory>(token, place, own);
  }

  template <class Memory>
  AW_SHARED_CODE void store_result(i64 token, int place, Entry own) const {
    if (place >= top_k) return;
    Memory::store(static_cast<float*>(values.data) + token * values.stride + place, value_of(rank_in(own)));
    Memory::store(static_cast<int*>(indices.data) + token * indices.stride + place, index_in(own));
  }

 private:
  static constexpr int slice = 32;  // The least group.

  template <class T, class Memory, int bits>
  AW_SHARED_CODE float slice_sum(int token, int row, int first) const {
    const GroupScale own = group<Memory>(row, first >> group_shift);
    Chunk weights[bits / 4];
    AW_UNROLL
    for (int i = 0; i < bits / 4; ++i)
      weights[i] = load_ragged<1, Memory>(w.row(row), first / (8 / bits) + 16 * i, k / (8 / bits));
    float sum = 0;
    AW_UNROLL
    for (int part = 0; part < slice; part += 8) {
      const Chunk halves = load_ragged<2, Memory>(x.row(token), 2 * (i64{first} + part), 2 * i64{k});
      AW_UNROLL
      for (int i = 0; i < 8; ++i) {
        const int bit = (part + i) * bits;
        const u32 stored = weights[bit / 128].word[bit / 32 % 4] >> bit % 32;
        const int weight = bits == 4 ? static_cast<int>(stored & 15) - own.zero : static_cast<std::int8_t>(stored);
        sum += to_float(T{static_cast<u16>(halves.word[i / 2] >> i % 2 * 16)}) * static_cast<float>(weight);
      }
    }
    return sum * own.scale;
  }
};

using LaunchSelection = void (*)(const Stream&, const Selection&, DType half);

inline QuantGemm inputs_of(const QuantGemmTopk& op) {
  return {op.x, op.w, op.scale, op.bias, {}, op.zero, op.group_size, op.constant_weights};
}

/// From a variant of quant_gemm whose kernel keeps the peaks of `span` columns.
inline Variant selecting(Variant variant, int span, LaunchSelection select, int words = 1) {
  const auto spans = [span](const QuantGemmTopk& op) { return ceil_div<i64>(op.w.shape(0), span); };
  const auto candidate_bytes = [span](const QuantGemmTopk& op) {
    return op.x.shape(0) * op.top_k * span * sizeof(Entry);
  };
  const auto ask_of_inputs = [](auto& callback) {
    if (!callback) return;
    callback = [product = callback](const QuantGemmTopk& op, const auto&... more) {
      const QuantGemm inputs = inputs_of(op);
      return product(OpRef{&inputs}, more...);
    };
  };
  ask_of_inputs(variant.shared_bytes_for);
  ask_of_inputs(variant.declines);
  ask_of_inputs(variant.suits);
  variant.workspace_bytes = [=](const QuantGemmTopk& op) {
    return candidate_bytes(op) + op.x.shape(0) * spans(op) * words * sizeof(u32);
  };
  variant.launch = [=, launch_product = variant.launch](const QuantGemmTopk& op, const LaunchContext& context) {
    QuantGemm product = inputs_of(op);
    product.out = Tensor(static_cast<char*>(context.workspace.data) + candidate_bytes(op), DType::i32,
                         {op.x.shape(0), spans(op) * words}, op.x.device());
    launch_product(OpRef{&product}, context);
    const auto count = static_cast<int>(spans(op));
    select(context.stream,
           {GroupedProblem::of(product), static_cast<Entry*>(context.workspace.data), OutputMatrix::of(op.values),
            OutputMatrix::of(op.indices), span, count, lesser(op.top_k, count), op.top_k, words},
           op.x.dtype());
  };
  return variant;
}

}  // namespace anywarp::quant_gemm
