#pragma once

// What a preset of attention decides about its variant, in any tier.

#include "kernels/attention/schedule.hpp"
#include "kernels/gemm_presets.hpp"
#include "platforms/attention_tile.hpp"

namespace anywarp::attention {

constexpr int padded_head(int size) { return size <= 64 ? 64 : size <= 128 ? 128 : size <= 256 ? 256 : max_head_size; }
inline int widest_head(const Problem& p) { return greater(p.head_size, p.value_size); }

/// Whether its vectors are contiguous, and start on 16 bytes.
inline bool is_plain(const HeadVectors& vectors) { return vectors.format.copied_pitch == 16; }
inline bool has_plain_rows(const Problem& p) {
  return is_plain(p.q) && is_plain(p.out) && (!p.has_gate || is_plain(p.gate));
}

/// With a cache that already holds the new tokens.
inline bool is_mla(const Problem& p) {
  return p.head_size == max_head_size && p.value_size == max_value_size && p.values_are_in_keys && !p.has_new_keys;
}

/// The most that a sequence has for one KV head, by the hint, or else if every sequence has a token.
inline i64 likely_rows(const Problem& p) {
  return i64{lesser(p.expected_tokens, p.tokens - p.sequences + 1)} * p.group;
}

/// Its name, what it suits, and its workspace.
inline Variant variant_of(const std::string& tier, const AttentionTile& tile) {
  Variant variant;
  variant.name = tier + ".bm_" + std::to_string(tile.rows) + ".bn_" + std::to_string(tile.keys) + ".w_" +
                 std::to_string(tile.warps);
  variant.suits = [tile](const Problem& p, const DeviceInfo& device) {
    const i64 sequences = greater<int>(p.sequences, 1);
    const i64 mean_rows =
        i64{p.group} * lesser<i64>(p.expected_tokens, p.encoder ? p.tokens : ceil_div<i64>(p.tokens, sequences));
    const i64 units = sequences * ceil_div<i64>(mean_rows, tile.rows) * p.kv_heads;
    const bool pads_head = tile.least_head > 64 && 2 * widest_head(p) <= tile.least_head;
    return mean_rows <= tile.max_rows && !pads_head &&
           (tile.grid == GemmTile::Grid::any ||
            (2 * mean_rows > tile.rows && 10 * units >= 9 * i64{device.multiprocessors}));
  };
  variant.workspace_bytes = Schedule::workspace_bytes;
  return variant;
}

}  // namespace anywarp::attention
