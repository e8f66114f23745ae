#pragma once

// quant_gemm_topk, in three launches. The GEMM keeps only the maximum of each span of neighbouring logits. A token's k
// largest lie in the k spans with the highest maxima, so those few logits are computed again, and then put in order.

#include "kernels/gemm/problem.hpp"

namespace anywarp::gemm {

/// A rank above the complement of an index, so that the larger of two wins. 0 is no entry.
using Entry = std::uint64_t;

AW_SHARED_CODE Entry entry_of(u32 rank, int index) { return Entry{rank} << 32 | ~static_cast<u32>(index); }
AW_SHARED_CODE u32 rank_in(Entry entry) { return static_cast<u32>(entry >> 32); }
AW_SHARED_CODE int index_in(Entry entry) { return static_cast<int>(~static_cast<u32>(entry)); }

struct Leaders {
  Entry first = 0, second = 0;
};

/// Its epilogue's `out` holds the maxima.
struct Selection : Problem {
  Entry* candidates;  // [M, chosen, span]
  OutputMatrix values, indices;
  int span, spans, chosen, top_k;
  int words;  // For each span. The last is its maximum.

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
            epilogue.maximum(token, (static_cast<int>(lesser<i64>(from + i * step, spans - 1)) + 1) * words - 1));
      AW_UNROLL
      for (int i = 0; i < batch; ++i) {
        const Entry entry = entry_of(ranks[i], static_cast<int>(from + i * step));
        const Entry counted = entry < limit && from + i * step < spans ? entry : 0;
        best = {greater(best.first, counted), greater(best.second, lesser(best.first, counted))};
      }
    }
    return best;
  }

  /// One lane's part of a row's accumulator. A row past N gives 0.
  template <class T, class Memory>
  AW_SHARED_CODE float partial_sum(int token, int row, int lane, int lanes) const {
    float total = 0;
    for (int first = slice * lane; first < k && row < n; first += slice * lanes) {
      total += w.format == Format::int8   ? slice_sum<T, Memory, Format::int8>(token, row, first)
               : w.format == Format::int4 ? slice_sum<T, Memory, Format::int4>(token, row, first)
               : w.format == Format::fp8  ? slice_sum<T, Memory, Format::fp8>(token, row, first)
                                          : slice_sum<T, Memory, Format::nvfp4>(token, row, first);
    }
    return total;
  }

  template <class Memory>
  AW_SHARED_CODE Entry candidate(int row, float sum) const {
    return row < n ? entry_of(rank_of(epilogue.affine<Memory>(0, row)(sum)), row) : Entry{0};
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
    const i64 at = token * indices.stride + place;
    indices.dtype == DType::i64 ? Memory::store(static_cast<i64*>(indices.data) + at, i64{index_in(own)})
                                : Memory::store(static_cast<int*>(indices.data) + at, index_in(own));
  }

 private:
  static constexpr int slice = 32;  // One group at least, or two of NVFP4's.

  /// `codes` is any format whose codes are those of the weights.
  template <class T, class Memory, Format codes>
  AW_SHARED_CODE float slice_sum(int token, int row, int first) const {
    constexpr int bits = bits_of(codes), groups = is_fp4(codes) ? 2 : 1, group_length = slice / groups;
    GroupScale scales[groups];
    AW_UNROLL
    for (int i = 0; i < groups; ++i)
      scales[i] = w.group_of<Memory>(0, row, lesser(first + i * group_length, k - 1) >> w.group_shift);
    Chunk stored[bits / 4];
    AW_UNROLL
    for (int i = 0; i < bits / 4; ++i)
      stored[i] = load_ragged<1, Memory>(w.data.at(0, row), first / (8 / bits) + 16 * i, k / (8 / bits));
    float sum = 0;
    AW_UNROLL
    for (int part = 0; part < slice; part += 8) {
      const Chunk halves = load_ragged<2, Memory>(x.at(0, token), 2 * (i64{first} + part), 2 * i64{k});
      const GroupScale own = scales[part / group_length];
      float part_sum = 0;
      AW_UNROLL
      for (int i = 0; i < 8; ++i) {
        const int bit = (part + i) * bits;
        const float code = decode<codes>(stored[bit / 128].word[bit / 32 % 4] >> bit % 32, w.is_fnuz);
        part_sum += element<T>(halves, i) * (is_integer(codes) ? code - static_cast<float>(own.zero) : code);
      }
      // An infinite scale times the zeros past K would be NaN.
      if (first + part < k) sum += part_sum * own.scale;
    }
    return sum;
  }
};

using LaunchSelection = void (*)(const Stream&, const Selection&, DType half);

/// From a variant of quant_gemm whose kernel keeps the maxima of `span` columns.
inline Variant selecting(Variant variant, int span, LaunchSelection select, int words = 1) {
  const auto candidate_bytes = [span](const Operands& op) { return op.m() * op.top_k * span * sizeof(Entry); };
  // The GEMM's own workspace follows, on 16 bytes.
  const auto own_bytes = [=](const Operands& op) {
    return ceil_div<std::size_t>(candidate_bytes(op) + op.m() * ceil_div<i64>(op.n(), span) * words * 4, 16) * 16;
  };
  variant.uses_workspace = nullptr;
  variant.needs_workspace = nullptr;
  variant.workspace_bytes = [=, inner = variant.workspace_bytes](const Operands& op) {
    return own_bytes(op) + (inner ? inner(OpRef{&op}) : 0);
  };
  variant.launch = [=, multiply = variant.launch](const Operands& op, const LaunchContext& context) {
    auto* workspace = static_cast<char*>(context.workspace.data);
    const auto spans = static_cast<int>(ceil_div<i64>(op.n(), span));
    Operands product = op;
    product.out = Tensor(workspace + candidate_bytes(op), DType::i32, {op.m(), i64{spans} * words}, op.x.device());
    multiply(OpRef{&product},
             {context.stream, context.device, {workspace + own_bytes(op), context.workspace.bytes - own_bytes(op)}});
    select(context.stream,
           {Problem::of(product), reinterpret_cast<Entry*>(workspace), OutputMatrix::of(op.out),
            OutputMatrix::of(op.top_indices), span, spans, lesser(op.top_k, spans), op.top_k, words},
           op.x.dtype());
  };
  return variant;
}

}  // namespace anywarp::gemm
