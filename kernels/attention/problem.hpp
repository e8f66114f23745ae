#pragma once

// Both attentions as the kernels of every tier see them. The encoder has no cache, and its tokens also look ahead.

#include "backends/divisor.hpp"
#include "backends/maths.hpp"
#include "kernels/head_vectors.hpp"

namespace anywarp::attention {

/// Positions and windows stay within this, so that their sums fit 32 bits.
inline constexpr int max_length = 1 << 30;

AW_SHARED_CODE const void* address_of(const IndexVector& indices, int index) {
  return static_cast<const char*>(indices.data) + i64{index} * (indices.wide ? 8 : 4);
}

/// As the caller gave them.
struct Lengths {
  int first;  // Its first row of q.
  int prefix, total;
};

struct Sequence {
  int index;
  int page;    // Of q, k, v and out: the encoder's batch entry.
  int first;   // The slot of its first new token in those.
  int prefix;  // The position of that token.
  int tokens;
  int padded_tokens;  // The encoder writes zeros from `tokens` up to these.
};

/// How a product of q and k becomes a score.
struct Scoring {
  float scale, softcap, inverse_softcap, k_scale;
  FloatVector slopes, sinks;
  /// Whether a positive scale is all there is. Products then stand for their scores, and the softmax applies it.
  bool plain;
  float rate;  // What takes a difference of scores to a power of two.

  /// The score before ALiBi, where it is not plain.
  AW_SHARED_CODE float scaled(float product, bool cached) const { return product * (cached ? scale * k_scale : scale); }
  AW_SHARED_CODE float capped(float score) const { return softcap * hyperbolic_tangent(score * inverse_softcap); }
};

struct Problem {
  HeadVectors q, k, v, k_cache, v_cache, out;
  MatrixStack block_table, lse;
  IndexVector q_start, seq_len, ctx_len;  // The encoder's `lens` is seq_len.
  Scoring scoring;
  float v_scale;
  Divisor sequences;
  int tokens;  // T, or the encoder's L.
  Divisor kv_heads, group, page_size;
  int head_size;
  int pages, table_width;
  int behind, ahead;                   // How far from its own position a token sees.
  int expected_tokens, expected_keys;  // The most that one sequence has. For speed alone: they may be too small.
  DType half;
  bool encoder;
  bool has_wide_lengths;  // Whether any of the three is i64.
  bool has_wide_table;
  bool has_new_keys;
  bool values_run_along_tokens;  // In the cache: see PagedCache.

  template <class Memory>
  AW_SHARED_CODE Lengths lengths(int index) const {
    // One branch for all three, so that the loads of i32 are in flight together.
    if (has_wide_lengths) return wide_lengths<Memory>(index);
    const auto load = [&](const IndexVector& own) {
      return Memory::template load<int>(static_cast<const int*>(own.data) + index);
    };
    const int total = load(seq_len);
    if (encoder) return {0, 0, total};
    return {load(q_start), load(ctx_len), total};
  }

  template <class Memory>
  AW_SHARED_CODE Lengths wide_lengths(int index) const {
    const int total = seq_len.at<Memory>(index);
    if (encoder) return {0, 0, total};
    const int first = q_start.at<Memory>(index);
    const int prefix = ctx_len.at<Memory>(index);
    // Two lengths that saturate alike would claim no rows, and leave their old contents: see bad_lengths.hpp.
    return prefix == INT32_MAX || prefix == INT32_MIN ? Lengths{first, 0, -1} : Lengths{first, prefix, total};
  }

  AW_SHARED_CODE bool in_range(Lengths own) const {
    return own.prefix >= 0 && own.prefix <= own.total && own.total <= max_length && own.first >= 0 &&
           own.total - own.prefix <= tokens - own.first && (has_new_keys ? +own.prefix : +own.total) <= capacity();
  }

  /// Has no rows if its lengths are out of range: see bad_lengths.hpp.
  template <class Memory>
  AW_SHARED_CODE Sequence sequence(int index) const {
    const Lengths own = lengths<Memory>(index);
    if (!in_range(own)) return {};
    const int count = own.total - own.prefix;
    return {index, encoder ? index : 0, own.first, own.prefix, count, encoder ? +tokens : count};
  }

  /// The most cached tokens that a sequence can have.
  AW_SHARED_CODE i64 capacity() const { return pages > 0 ? i64{table_width} * page_size : 0; }

  AW_SHARED_CODE VectorFormat key_format(bool cached) const {
    return VectorFormat::either(cached, k_cache.format, k.format);
  }
  AW_SHARED_CODE VectorFormat value_format(bool cached) const {
    return VectorFormat::either(cached, v_cache.format, v.format);
  }
  AW_SHARED_CODE int pieces() const { return head_size >> 3; }
};

}  // namespace anywarp::attention
