#pragma once

// A sequence whose lengths are out of range gets no units. Its rows become NaN here, so that their old contents are
// not taken for results.

#include "kernels/attention/schedule.hpp"

namespace anywarp::attention {

struct TokenRange {
  int begin, end;
};

/// The rows of q that bad lengths claim: with fewer keys than their prefix, all from the first on. They stop short of
/// any sound sequence's, whose results stay right.
template <class Memory>
AW_SHARED_CODE TokenRange claimed_rows(const Problem& p, Lengths bad) {
  if (p.encoder) return {0, p.tokens};
  const i64 end = bad.total >= bad.prefix ? i64{bad.first} + bad.total - bad.prefix : +p.tokens;
  TokenRange rows{greater(+bad.first, 0), static_cast<int>(greater<i64>(lesser<i64>(end, p.tokens), 0))};
  AW_ROLLED
  for (int index = 0; index < p.sequences && rows.begin < rows.end; ++index) {
    const Sequence other = p.sequence<Memory>(index);
    if (other.tokens > 0 && other.first + other.tokens > rows.begin) rows.end = lesser(rows.end, other.first);
  }
  return rows;
}

/// By `threads` threads, for a unit that has no rows. Each sequence has one first unit for each KV head.
template <class Memory>
AW_SHARED_CODE void mark_bad_lengths(const Arguments& a, int unit, int thread, int threads) {
  const Problem& p = a.problem;
  const int index = unit / p.kv_heads / a.schedule.parts;
  if (index >= p.sequences || unit / p.kv_heads % a.schedule.parts > 0) return;
  const Lengths own = p.lengths<Memory>(index);
  if (p.in_range(own)) return;
  const TokenRange tokens = claimed_rows<Memory>(p, own);
  if (tokens.begin >= tokens.end) return;
  AW_ROLLED
  for (int row = tokens.begin * p.group; row < tokens.end * p.group; ++row) {
    const int token = row / p.group;
    const int head = unit % p.kv_heads * p.group + row % p.group;
    fill_with_nan<Memory>(p.half, p.out.at(p.encoder ? index : 0, token, head), p.head_size, thread, threads);
    if (thread == 0 && p.lse.data != nullptr) Memory::store(p.lse.at(0, token, head), not_a_number());
  }
}

}  // namespace anywarp::attention
