#pragma once

// A sequence whose lengths are out of range gets no units. Its rows become NaN here, so that their old contents are
// not taken for results.

#include "kernels/attention/problem.hpp"

namespace anywarp::attention {

struct TokenRange {
  int begin, end;
};

/// The rows of q that a sequence's bad lengths claim. They stop short of any sound sequence's, whose results stay
/// right.
template <class Memory>
AW_SHARED_CODE TokenRange claimed_rows(const Problem& p, int sequence) {
  TokenRange rows{0, p.tokens};
  // The sequence itself comes first, and then all of them.
  AW_ROLLED
  for (int index = -1; !p.encoder && index < p.sequences && rows.begin < rows.end; ++index) {
    const Lengths own = p.lengths<Memory>(index < 0 ? sequence : index);
    if (index < 0) {
      rows.begin = greater(+own.first, 0);
      if (own.tokens >= 0) rows.end = static_cast<int>(lesser<i64>(i64{rows.begin} + own.tokens, p.tokens));
    } else if (p.in_range(own) && own.tokens > 0 && own.first + own.tokens > rows.begin) {
      rows.end = lesser(rows.end, +own.first);
    }
  }
  return rows;
}

/// By `threads` threads, for one KV head.
template <class Memory>
AW_SHARED_CODE void mark_bad_lengths(const Problem& p, const Sequence& bad, int kv_head, int thread, int threads) {
  const TokenRange tokens = claimed_rows<Memory>(p, bad.index);
  if (tokens.begin >= tokens.end) return;
  AW_ROLLED
  for (int row = tokens.begin * p.group; row < tokens.end * p.group; ++row) {
    const int token = row / p.group;
    const int head = kv_head * p.group + row % p.group;
    fill_with_nan<Memory>(p.half, p.out.at(p.batch_of(bad), token, head), p.value_size, thread, threads);
    if (thread == 0 && p.lse.data != nullptr) Memory::store(p.lse.at(0, token, head), not_a_number());
  }
}

}  // namespace anywarp::attention
