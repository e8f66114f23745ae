#pragma once

// How Hopper's kernels store their logits, or the peaks of those.

#include "backends/tile/global.hpp"
#include "backends/tile/warp.hpp"
#include "isa/sm90.hpp"
#include "kernels/quant_gemm/problem.hpp"

namespace anywarp::quant_gemm {

inline constexpr int warp_rows = 16;

struct OutputHint {
  bool paired;  // Whether `out` holds halves, in rows aligned to 4 bytes.
  int kept_columns;
  sm90::Eviction eviction;  // Of the others.

  /// A write that reaches the memory interrupts its stream of weights, at five times the cost of a read. So a head's
  /// logits are kept in the L2 for their reader if they fit, as summaries are; and otherwise the first of them.
  static OutputHint of(const QuantGemm& op, const DeviceInfo& device, bool streams_weights) {
    const auto cache_bytes = static_cast<i64>(device.cache_bytes);
    const i64 bytes = op.out.elements() * size_of(op.out.dtype());
    i64 kept = 0;
    if (streams_weights && (op.out.dtype() == DType::i32 || op.w.elements() > 4 * cache_bytes))
      kept = 4 * bytes <= cache_bytes ? op.w.shape(0) : op.w.shape(0) * (cache_bytes / 8) / bytes;
    return {op.out.dtype() != DType::f32 && rows_aligned(op.out, 4),
            static_cast<int>(ceil_div<i64>(kept, warp_rows) * warp_rows),
            streams_weights ? sm90::Eviction::first : sm90::Eviction::normal};
  }
};

/// What quant_gemm_topk keeps of a span: from the top, its peak's rank, the complement of the peak's row, and the upper
/// 28 bits of the next rank.
struct Summary {
  static constexpr int words = 2;
  static constexpr u32 second_bits = (1U << 28) - 1;

  std::uint64_t bits;

  static AW_DEVICE Summary of(u32 rank, int row) { return {std::uint64_t{rank} << 32 | ~static_cast<u32>(row) << 28}; }
  AW_DEVICE int row() const { return static_cast<int>(~static_cast<u32>(bits) >> 28); }
  AW_DEVICE bool second_may_reach(u32 rank) const { return (bits & second_bits) >= rank >> 4; }

  AW_DEVICE Summary with(Summary other) const {
    const std::uint64_t best = greater(bits, other.bits);
    const u32 second = greater(static_cast<u32>(best) & second_bits, static_cast<u32>(lesser(bits, other.bits) >> 36));
    return {(best & ~std::uint64_t{second_bits}) | second};
  }
};

/// Joins summaries over the lanes of eight pairs of columns, and calls `function(index, summary)` for each in one of
/// them. At each step a lane hands half of those that it has left to its partner.
template <int lane_bit, int count, class Function>
AW_DEVICE void join_summaries(const Summary (&own)[count], int first, Function function) {
  if constexpr (lane_bit == 32) {
    AW_UNROLL
    for (int i = 0; i < count; ++i) {
      if (first >= 0) function(first + i, own[i]);
    }
  } else {
    constexpr int kept = greater(count / 2, 1);
    const bool upper = (tile::lane_index() & lane_bit) != 0;
    Summary joined[kept];
    AW_UNROLL
    for (int i = 0; i < kept; ++i) {
      const std::uint64_t given = upper ? +own[i].bits : +own[i + count / 2].bits;
      const std::uint64_t high = simt::shuffle_xor(static_cast<u32>(given >> 32), lane_bit);
      joined[i] = Summary{upper ? +own[i + count / 2].bits : +own[i].bits}.with(
          {high << 32 | simt::shuffle_xor(static_cast<u32>(given), lane_bit)});
    }
    join_summaries<2 * lane_bit>(joined, !upper ? first : count > 1 ? first + kept : -1, function);
  }
}

/// By a whole warp, in which each four lanes have columns `n` and `n + 1` of 16, for `tokens` from `first_token` as the
/// matrix unit deals them. `logits_of(index)` gives a lane's pairs.
template <class T, int tokens, class LogitsOf>
AW_DEVICE void store_column_pair(const Problem& p, OutputHint hint, bool peaks, int first_token, int n,
                                 LogitsOf logits_of) {
  using Memory = tile::GlobalMemory;
  const bool has_pair = n + 1 < p.n();
  const auto policy = sm90::CachePolicy::of(n < hint.kept_columns ? sm90::Eviction::last : hint.eviction);
  const auto token_of = [&](int index) { return first_token + index / 2 * 8 + tile::lane_index() % 4 * 2 + index % 2; };
  const auto for_each_token = [&](auto function) {
    AW_UNROLL
    for (int i = 0; i < tokens / 4; ++i) {
      if (token_of(i) < p.m()) function(token_of(i), logits_of(i).first, logits_of(i).second);
    }
  };
  if (peaks) {
    Summary own[tokens / 4];
    AW_UNROLL
    for (int i = 0; i < tokens / 4; ++i) {
      own[i] = Summary::of(n < p.n() ? rank_of(logits_of(i).first) : 0, n)
                   .with(Summary::of(has_pair ? rank_of(logits_of(i).second) : 0, n + 1));
    }
    join_summaries<4>(own, 0, [&](int index, Summary summary) {
      if (token_of(index) < p.m() && n - n % warp_rows < p.n())
        sm90::store_words(p.peak(token_of(index), n / warp_rows * Summary::words), summary.bits, policy);
    });
  } else if (hint.paired && has_pair) {
    for_each_token([&](int m, float left, float right) {
      sm90::store_word(static_cast<T*>(p.out.data) + m * p.out.stride + n, narrow_pair<T>(left, right), policy);
    });
  } else if (n < p.n()) {
    for_each_token([&](int m, float left, float right) {
      p.out.store<T, Memory>(m, n, left);
      if (has_pair) p.out.store<T, Memory>(m, n + 1, right);
    });
  }
}

}  // namespace anywarp::quant_gemm
