#pragma once

// From a block's accumulators to wide stores. They pass through shared memory, which totals the warps that split K and
// gives each thread neighbouring columns, whatever the MMA's layout. So the rest is one small loop for every kernel.

#include "kernels/gemm/tile/layout.hpp"

namespace anywarp::gemm::tiled {

/// The rows of weights, in tile order, whose results for a token one thread stores. It is top-k's span too.
inline constexpr int run_length = 8;
using Run = float[run_length];

/// The first `count` of a run, 4 or 8, at an aligned address.
AW_DEVICE void store_whole(DType dtype, char* address, const Run& values, int count) {
  const int bytes = count * (dtype == DType::f32 ? 4 : 2);
  const auto words = [&](auto word_of) { return Chunk{{word_of(0), word_of(1), word_of(2), word_of(3)}}; };
  const Chunk first = dtype == DType::f32 ? words([&](int w) { return bit_cast<u32>(values[w]); })
                      : dtype == DType::f16
                          ? words([&](int w) { return narrow_pair<F16>(values[2 * w], values[2 * w + 1]); })
                          : words([&](int w) { return narrow_pair<BF16>(values[2 * w], values[2 * w + 1]); });
  if (bytes == 8) return simt::store_global(address, std::uint64_t{first.word[1]} << 32 | first.word[0]);
  simt::store_global(address, first);
  if (bytes == 32) simt::store_global(address + 16, words([&](int w) { return bit_cast<u32>(values[4 + w]); }));
}

/// The same at any address, where only `live` may be within the output.
AW_DEVICE void store_values(DType dtype, char* address, Run& values, int count, int live) {
  const int bytes = dtype == DType::f32 ? 4 : 2;
  if (live >= count && (reinterpret_cast<std::uintptr_t>(address) & (lesser(count * bytes, 16) - 1)) == 0)
    return store_whole(dtype, address, values, count);
  AW_ROLLED
  for (int i = 0; i < lesser(live, count); ++i) {
    store_as<tile::GlobalMemory>(dtype, address + i * bytes, values[0]);
    AW_UNROLL
    for (int j = 1; j < run_length; ++j) values[j - 1] = values[j];
  }
}

/// All that follows the scale and the bias, for the run that starts at place `first` of the `n` rows of weights.
AW_DEVICE void finish_run(const Epilogue& e, int batch, int token, int first, int n, Run& values) {
  if (e.keeps_maxima()) {
    u32 maximum = 0;
    AW_UNROLL
    for (int i = 0; i < run_length; ++i) maximum = greater(maximum, i < n - first ? rank_of(values[i]) : 0);
    return simt::store_global(e.maximum(token, first / run_length), maximum);
  }
  const auto activate = [&](auto curve) {
    AW_UNROLL
    for (int i = 0; i < run_length; i += 2) values[i] = curve(values[i]);
    if (e.gated) return;
    AW_UNROLL
    for (int i = 1; i < run_length; i += 2) values[i] = curve(values[i]);
  };
  if (e.curve.smooth) {
    activate([&](float x) { return e.curve.curved(x); });
  } else {
    activate([&](float x) { return e.curve.clipped(x); });
  }
  if (e.gated) {
    AW_UNROLL
    for (int i = 0; i < run_length / 2; ++i) values[i] = values[2 * i] * values[2 * i + 1];
  }
  const int column = e.gated ? first / 2 : first;
  store_values(e.out_type, e.out.at(batch, token, column), values, e.gated ? run_length / 2 : run_length,
               e.columns - column);
}

/// A block's `bm` tokens by `bn` rows, as `parts` terms. It takes as many tokens at a time as fit in `room` bytes, but
/// no fewer than `least_tokens`.
template <int bm, int bn, int parts, int threads, int least_tokens, int room>
class OutputTile {
  // With the swizzle, no backend's accumulators meet a bank twice, and nor do eight tokens' runs.
  static constexpr int pitch = 4 * (bn + 4), affine_bytes = 8 * bn, runs = bn / run_length;
  static_assert(bn % 16 == 0);

  static constexpr int fitting(int tokens) {
    const bool stays = affine_bytes + parts * tokens * pitch <= room || tokens % (2 * greater(least_tokens, 8)) != 0;
    return stays ? tokens : fitting(tokens / 2);
  }

 public:
  static constexpr int tokens = fitting(bm), shared_bytes = affine_bytes + parts * tokens * pitch;

  /// Every other run has its pairs swapped.
  static AW_DEVICE int swizzle(int row) { return row >> 2 & 2; }
  /// `token` counts from the pass's first.
  static AW_DEVICE int offset(int part, int token, int row) {
    // WMMA's two halves of a wave may hold the same 16 rows, eight tokens apart.
    const int flip = tile::Atom::cols == 16 && tile::Atom::values == 8 && bn % 32 == 0 ? 2 * (token & 8) : 0;
    return affine_bytes + (part * tokens + token) * pitch + 4 * (row ^ swizzle(row) ^ flip);
  }

  /// By the whole block, whose shared memory it overwrites. `spill(first_token)` stores a pass's accumulators.
  /// With `partials`, the results go there, before any activation.
  template <class Spill>
  static AW_DEVICE void store(const Problem& p, const Work& work, char* partials, Spill spill) {
    const Epilogue& e = p.epilogue;
    const bool has_affine = e.row_scale.present() || e.channel_scale.present() || e.bias.present();
    // What follows from it is not hoisted above the K loop.
    const int thread = simt::in_vgpr(simt::thread_index()) + (tile::has_matrix_unit ? 0 : work.segment.first >> 31);
    simt::barrier();
    AW_ROLLED
    for (int row = thread; has_affine && row < bn; row += threads) {
      const Affine own = e.affine<tile::GlobalMemory>(work.segment.matrix, work.weight_row(p, row));
      simt::store_shared(8 * row, FloatPair{own.scale, work.first_k == 0 ? own.bias : 0});
    }
    const int live_tokens = work.segment.end - work.segment.first;
    int first = 0;
    AW_ROLLED
    do {
      spill(first);
      simt::barrier();
      const int live = lesser(live_tokens - first, +tokens);
      AW_ROLLED
      for (u32 item = thread; item < runs * token_step; item += threads) {
        const auto row = static_cast<int>(item / 8 % runs * run_length);
        if (row >= p.n - work.first_row) continue;
        Affines affines;
        AW_UNROLL
        for (int i = 0; i < run_length; ++i) {
          const auto pair = has_affine ? simt::load_shared<FloatPair>(8 * (row + i)) : FloatPair{1, 0};
          affines[i] = {pair.first, pair.second};
        }
        finish_runs(p, work, partials, {first, static_cast<int>(item / (8 * runs) * 8 + item % 8), live}, row, affines);
      }
      first += tokens;
      if (first < live_tokens) simt::barrier();
    } while (tokens < bm && first < live_tokens);
  }

 private:
  // A thread keeps its run of rows, and takes every `token_step`th token.
  static constexpr int token_step = 8 * greater(threads / (8 * runs), 1);
  static constexpr int together = parts > 1 || tokens % (2 * token_step) != 0 ? 1
                                  : tokens % (4 * token_step) != 0            ? 2
                                                                              : 4;

  using Affines = Affine[run_length];
  /// Tokens `own`, `own + token_step` and so on, of the `live` in a pass that starts at the segment's `first`.
  struct Share {
    int first, own, live;
  };

  static AW_DEVICE void finish_runs(const Problem& p, const Work& work, char* partials, Share share, int row,
                                    const Affines& affines) {
    const Epilogue& e = p.epilogue;
    const int batch = work.segment.batch;
    const int token = work.segment.first + share.first;
    const bool is_aligned = (reinterpret_cast<std::uintptr_t>(e.out.at(batch, 0)) | e.out.row_pitch) % 16 == 0;
    const bool is_plain = e.curve.is_identity() && !e.gated && !e.keeps_maxima() && p.n % run_length == 0 && is_aligned;
    const bool is_partial = partials != nullptr;
    if (!is_partial && !is_plain) {
      AW_ROLLED
      for (int at = share.own; at < share.live; at += token_step) {
        Run values;
        load_run(at, row, affines, values);
        finish_run(e, batch, token + at, work.first_row + row, p.n, values);
      }
      return;
    }
    // Several at a time: with few warps, each one's latency would count in full.
    char* out = is_partial ? partials + 4 * i64{share.first * bn + row} : e.out.at(batch, token, work.first_row + row);
    const i64 out_pitch = is_partial ? 4 * bn : e.out.row_pitch;
    const auto store_all = [&](DType dtype) {
      AW_ROLLED
      for (int at = share.own; at < share.live; at += together * token_step) {
        Run values[together];
        AW_UNROLL
        for (int i = 0; i < together; ++i) load_run(at + i * token_step, row, affines, values[i]);
        AW_UNROLL
        for (int i = 0; i < together; ++i) {
          const int own = at + i * token_step;
          if (own < share.live) store_whole(dtype, out + own * out_pitch, values[i], run_length);
        }
      }
    };
    // A loop for each type, so that none has a branch.
    if (is_partial || e.out_type == DType::f32) return store_all(DType::f32);
    e.out_type == DType::f16 ? store_all(DType::f16) : store_all(DType::bf16);
  }

  static AW_DEVICE void load_run(int token, int row, const Affines& affines, Run& values) {
    AW_UNROLL
    for (int i = 0; i < run_length * parts; i += 2) {
      const int part = i / run_length;
      const int own = i % run_length;
      const auto pair = simt::load_shared<FloatPair>(offset(part, token, row + own));
      values[own] = part == 0 ? pair.first : values[own] + pair.first;
      values[own + 1] = part == 0 ? pair.second : values[own + 1] + pair.second;
    }
    AW_UNROLL
    for (int i = 0; i < run_length; ++i) values[i] = affines[i](values[i]);
  }
};

}  // namespace anywarp::gemm::tiled
