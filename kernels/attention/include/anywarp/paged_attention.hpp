#pragma once

#include <anywarp/cache_layout.hpp>
#include <anywarp/plan.hpp>
#include <optional>

namespace anywarp {

/// Causal attention of each sequence's new tokens over its cached prefix and themselves: prefill, chunked prefill,
/// verification and decode, mixed in one batch. The cache is never written.
///
/// New token i has position p = ctx_len + i. It sees key j when j <= p and, with a window, p - j < window. The score
/// is s = scale · q·k, then softcap · tanh(s / softcap), then plus slope · (j - p). A sink is one more logit in the
/// denominator. A token that sees no key gives zeros. Slots and table entries that no token sees may hold anything, and
/// rows of no sequence are untouched.
///
/// The lengths are read on the device, and sequences may not share rows of q. A length or a live page id that is out of
/// range is an error on the host. On a GPU the rows that depend on it become NaN, as may others of that sequence alone.
/// A sequence may have 2^30 tokens. A plan takes any T and B up to the planned ones, and any hints.
struct PagedAttention {
  Tensor q;             ///< [T, Hq, D], f16 or bf16. Hq is a multiple of Hkv, and D a multiple of 8 up to 576.
  Tensor k;             ///< Optional. [T, Hkv, D]: the new tokens. Without it they are already in the cache.
  Tensor v;             ///< With k. [T, Hkv, Dv].
  Tensor k_cache;       ///< As `layout` says, in q's type, fp8 or fp8_fnuz.
  Tensor v_cache;       ///< In k_cache's type. Its size Dv is a multiple of 8 up to 512. It may be a view of k_cache.
  Tensor block_table;   ///< [B, max pages], i32 or i64. Sequences may share pages.
  Tensor q_start;       ///< Unless cu_seqlens is given. [B], i32 or i64: each sequence's first row of q.
  Tensor seq_len;       ///< [B], i32 or i64: its prefix and new tokens.
  Tensor ctx_len;       ///< With q_start. [B], i32 or i64: its prefix.
  Tensor alibi_slopes;  ///< Optional. [Hq], f32 or q's type.
  Tensor sinks;         ///< Optional. [Hq], f32 or q's type.
  Tensor out;           ///< [T, Hq, Dv], in q's type.
  Tensor lse;           ///< Optional output. [T, Hq], f32: the natural log of the softmax's denominator.

  CacheLayout layout = CacheLayout::split;
  std::optional<float> scale;  ///< 1 / sqrt(D) when absent.
  int window = 0;              ///< 0 for none.
  float softcap = 0;           ///< 0 for none.
  float k_scale = 1;           ///< Multiplies an fp8 cache's keys.
  float v_scale = 1;           ///< Multiplies its values.
  int max_q_len = 0;           ///< A hint for speed alone: the most new tokens of a sequence; 0 for T.
  int max_seq_len = 0;         ///< Another: the largest seq_len; 0 for all that the table holds.

  Tensor cu_seqlens;   ///< In place of q_start and ctx_len. [B + 1], i32 or i64: the running total of new tokens.
  Tensor first_key;    ///< Optional. [B], i32 or i64: keys before it are dead, as with left padding.
  Tensor k_scales;     ///< Optional, in place of k_scale. [1] or [Hkv], f32.
  Tensor v_scales;     ///< Optional, in place of v_scale.
  Tensor gate;         ///< Optional. As out, which is multiplied by its sigmoid.
  bool causal = true;  ///< Without it a token sees all seq_len keys, within |p - j| < window.

  static const detail::Operation& operation();
};

}  // namespace anywarp
