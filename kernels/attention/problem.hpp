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

/// An i32 or an i64 on its way from memory. Nothing waits for it before `value`, so several loads are in flight
/// together.
struct LoadedIndex {
  int low, high;

  template <class Memory>
  static AW_SHARED_CODE LoadedIndex at(const void* address, bool wide) {
    const auto* words = static_cast<const int*>(address);
    return {Memory::template load<int>(words), wide ? Memory::template load<int>(words + 1) : 0};
  }

  /// Negative for any that is outside 0 to 2^31 - 1.
  AW_SHARED_CODE int value() const { return high == 0 ? low : -1; }
};

/// As the caller gave them.
struct Lengths {
  int first;   // Its first row of q.
  int tokens;  // The rows that it claims from there; negative if they have no end.
  int total;
  int first_key;

  static AW_SHARED_CODE Lengths of(int first, int prefix, int total, int first_key) {
    return {first, (total | prefix) < 0 ? -1 : total - prefix, total, first_key};
  }

  AW_SHARED_CODE bool operator!=(const Lengths& other) const {
    return ((first ^ other.first) | (tokens ^ other.tokens) | (total ^ other.total) | (first_key ^ other.first_key)) !=
           0;
  }
};

/// Whether it is a `HeldMemory`: see early_units.hpp.
template <class Memory>
inline constexpr bool holds_schedule = false;

struct Sequence {
  int index;
  int first;   // The slot of its first new token in q, k, v and out. Negative if its lengths are out of range.
  int prefix;  // The position of that token.
  int tokens;
  int padded_tokens;  // The encoder writes zeros from `tokens` up to these.
  int first_key;

  AW_SHARED_CODE bool is_bad() const { return first < 0; }
};

/// How a product of q and k becomes a score.
struct Scoring {
  float scale, softcap, inverse_softcap;
  FloatVector slopes, sinks;
  /// Whether a positive scale is all there is. Products then stand for their scores, and the softmax applies it.
  bool plain;
  float rate;  // What takes a difference of scores to a power of two.

  AW_SHARED_CODE float capped(float score) const { return softcap * hyperbolic_tangent(score * inverse_softcap); }
};

struct Problem {
  // What few calls have comes first. Each line of its arguments that a kernel meets costs it a miss.
  HeadVectors gate;
  CacheScale k_scale, v_scale;
  IndexVector first_key;

  HeadVectors q, k, v, k_cache, v_cache, out;
  MatrixStack block_table, lse;
  /// With `cu_seqlens`, ctx_len is where each sequence's rows end. In the encoder all three are its `lens`.
  IndexVector q_start, seq_len, ctx_len;
  Scoring scoring;
  Divisor sequences;
  int tokens;  // T, or the encoder's L.
  Divisor kv_heads, group, page_size;
  int head_size, value_size;
  int pages, table_width;
  int behind, ahead;                   // How far from its own position a token sees.
  int expected_tokens, expected_keys;  // The most that one sequence has. For speed alone: they may be too small.
  DType half;
  bool has_key_hint;  // Without it, `expected_keys` is all that the table holds.
  bool encoder;
  bool has_plain_lengths;  // Whether they are q_start, seq_len and ctx_len alone, in i32.
  bool has_cu_seqlens, has_first_key, has_gate;
  bool has_wide_table;
  bool has_new_keys;
  bool has_held_lengths;                             // See early_units.hpp.
  bool values_run_along_tokens, values_are_in_keys;  // In the cache: see PagedCache.

  template <class Memory>
  AW_SHARED_CODE Lengths lengths(int index) const {
    if constexpr (holds_schedule<Memory>) {
      if (Memory::holds_lengths(*this)) return Memory::lengths(index);
    }
    if (!has_plain_lengths) return any_lengths<Memory>(index);
    const auto load = [&](const IndexVector& own) {
      return Memory::template load<int>(static_cast<const int*>(own.data) + index);
    };
    return Lengths::of(load(q_start), load(ctx_len), load(seq_len), 0);
  }

  template <class Memory>
  AW_SHARED_CODE Lengths any_lengths(int index) const {
    const auto load = [&](const IndexVector& own, int at) {
      return LoadedIndex::at<Memory>(address_of(own, at), own.wide);
    };
    const LoadedIndex loaded[4] = {load(q_start, index), load(ctx_len, index), load(seq_len, index),
                                   has_first_key ? load(first_key, index) : LoadedIndex{}};
    if (has_cu_seqlens) {
      // Two totals that descend would give two sequences the same rows. Either may be the wrong one, unless it is past
      // q.
      const LoadedIndex before = load(q_start, greater(index - 1, 0));
      const LoadedIndex after = load(ctx_len, lesser(index + 1, sequences - 1));
      const int first = loaded[0].value();
      const int end = loaded[1].value();
      const bool ascends =
          (before.value() <= first || before.value() > tokens) && (end <= after.value() || after.value() < 0);
      return {first, end < 0 ? -1 : end - greater(first, 0), ascends ? loaded[2].value() : -1, loaded[3].value()};
    }
    return Lengths::of(encoder ? 0 : loaded[0].value(), encoder ? 0 : loaded[1].value(), loaded[2].value(),
                       loaded[3].value());
  }

  AW_SHARED_CODE bool in_range(Lengths own) const {
    return (own.first | own.tokens | own.first_key) >= 0 && own.tokens <= own.total && own.total <= max_length &&
           own.tokens <= tokens - own.first && own.total - (has_new_keys ? +own.tokens : 0) <= capacity();
  }

  /// Has no rows if its lengths are out of range: see bad_lengths.hpp.
  template <class Memory>
  AW_SHARED_CODE Sequence sequence(int index) const {
    const Lengths own = lengths<Memory>(index);
    if (!in_range(own)) return {index, -1};
    return {index, own.first, own.total - own.tokens, own.tokens, encoder ? +tokens : +own.tokens, own.first_key};
  }

  /// Of q, k, v and out: the encoder's batch entry.
  AW_SHARED_CODE int batch_of(const Sequence& sequence) const { return encoder ? +sequence.index : 0; }

  /// The most cached tokens that a sequence can have.
  AW_SHARED_CODE i64 capacity() const { return pages > 0 ? i64{table_width} * page_size : 0; }

  AW_SHARED_CODE VectorFormat key_format(bool cached) const {
    return VectorFormat::either(cached, k_cache.format, k.format);
  }
  AW_SHARED_CODE VectorFormat value_format(bool cached) const {
    return VectorFormat::either(cached, v_cache.format, v.format);
  }
  AW_SHARED_CODE int pieces() const { return head_size >> 3; }
  AW_SHARED_CODE int value_pieces() const { return value_size >> 3; }
};

}  // namespace anywarp::attention
