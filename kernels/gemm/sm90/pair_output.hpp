#pragma once

// Direct stores of a few tokens' results, or of top-k's summaries of those.

#include "backends/tile/global.hpp"
#include "backends/tile/warp.hpp"
#include "kernels/gemm/sm90/arguments.hpp"

namespace anywarp::gemm {

inline constexpr int warp_rows = 16;

/// What quant_gemm_topk keeps of a span: from the top, its maximum's rank, the complement of that row, and the upper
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
AW_DEVICE void join_summaries(const Summary (&own)[count], int lane, int first, Function function) {
  if constexpr (lane_bit == 32) {
    AW_UNROLL
    for (int i = 0; i < count; ++i) {
      if (first >= 0) function(first + i, own[i]);
    }
  } else {
    constexpr int kept = greater(count / 2, 1);
    const bool upper = (lane & lane_bit) != 0;
    Summary joined[kept];
    AW_UNROLL
    for (int i = 0; i < kept; ++i) {
      const std::uint64_t given = upper ? +own[i].bits : +own[i + count / 2].bits;
      const std::uint64_t high = simt::shuffle_xor(static_cast<u32>(given >> 32), lane_bit);
      joined[i] = Summary{upper ? +own[i + count / 2].bits : +own[i].bits}.with(
          {high << 32 | simt::shuffle_xor(static_cast<u32>(given), lane_bit)});
    }
    join_summaries<2 * lane_bit>(joined, lane, !upper ? first : count > 1 ? first + kept : -1, function);
  }
}

/// By a whole warp, in which each four lanes have columns `n` and `n + 1` of 16, for the tokens from `first_token` as
/// an MMA deals them.
template <class T, int count>
AW_DEVICE void store_column_pair(const Problem& p, OutputHint hint, const FloatPair (&pairs)[count], int first_token,
                                 const Segment& live, int n) {
  const Epilogue& epilogue = p.epilogue;
  const int lane = sm90::lane_here();
  const bool has_pair = n + 1 < p.n;
  const auto policy = hint.policy(n);
  const auto token_of = [&](int index) { return first_token + index / 2 * 8 + lane % 4 * 2 + index % 2; };
  const auto for_each_token = [&](int size, auto function) {
    AW_UNROLL
    for (int i = 0; i < count; ++i) {
      if (token_of(i) >= live.first && token_of(i) < live.end)
        function(epilogue.out.at(live.batch, token_of(i)) + i64{n} * size, pairs[i]);
    }
  };
  const auto store_each = [&](auto type) {
    using Out = decltype(type);
    for_each_token(sizeof(Out), [&](char* out, FloatPair pair) {
      tile::GlobalMemory::store(out, narrow<Out>(pair.first));
      if (has_pair) tile::GlobalMemory::store(out + sizeof(Out), narrow<Out>(pair.second));
    });
  };
  if (epilogue.keeps_maxima()) {
    Summary own[count > 8 ? 16 : count] = {};  // A power of two.
    AW_UNROLL
    for (int i = 0; i < count; ++i) {
      own[i] = Summary::of(n < p.n ? rank_of(pairs[i].first) : 0, n)
                   .with(Summary::of(has_pair ? rank_of(pairs[i].second) : 0, n + 1));
    }
    join_summaries<4>(own, lane, 0, [&](int index, Summary summary) {
      if (token_of(index) < live.end && n - n % warp_rows < p.n)
        sm90::store_words(epilogue.maximum(token_of(index), n / warp_rows * Summary::words), summary.bits, policy);
    });
  } else if (hint.paired && has_pair) {
    for_each_token(
        2, [&](char* out, FloatPair pair) { sm90::store_word(out, narrow_pair<T>(pair.first, pair.second), policy); });
  } else if (n < p.n) {
    epilogue.out_type == DType::f32 ? store_each(float{}) : store_each(T{});
  }
}

/// The same for dense rows from the first, where a pair is an activated gate and its partner.
template <class T, int count>
AW_DEVICE void store_gated(const Problem& p, const FloatPair (&pairs)[count], int column) {
  AW_UNROLL
  for (int i = 0; i < count; ++i) {
    const int token = i / 2 * 8 + sm90::lane_here() % 4 * 2 + i % 2;
    if (token >= p.m() || column >= p.epilogue.columns) continue;
    char* out = p.epilogue.out.at(0, token, column);
    const float value = pairs[i].first * pairs[i].second;
    p.epilogue.out_type == DType::f32 ? tile::GlobalMemory::store(out, value)
                                      : tile::GlobalMemory::store(out, narrow<T>(value));
  }
}

}  // namespace anywarp::gemm
