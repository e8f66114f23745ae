#pragma once

// From a block's accumulators to wide stores. They pass through shared memory, which totals the warps that split K and
// gives each thread neighbouring columns, whatever the MMA's layout. So the rest is one small loop for every kernel.

#include "kernels/gemm/tile/layout.hpp"

namespace anywarp::gemm::tiled {

/// The rows of weights, in tile order, whose results for a token one thread stores. It is top-k's span too.
inline constexpr int run_length = 8;
using Run = float[run_length];

/// The first `count` of a run, 4 or 8, of which `live` are within the output.
AW_DEVICE void store_values(DType dtype, char* address, Run& values, int count, int live) {
  const int bytes = dtype == DType::f32 ? 4 : 2;
  if (live < count || (reinterpret_cast<std::uintptr_t>(address) & (lesser(count * bytes, 16) - 1)) != 0) {
    AW_ROLLED
    for (int i = 0; i < lesser(live, count); ++i) {
      store_as<tile::GlobalMemory>(dtype, address + i * bytes, values[0]);
      AW_UNROLL
      for (int j = 1; j < run_length; ++j) values[j - 1] = values[j];
    }
    return;
  }
  Chunk first;
  Chunk second;
  AW_UNROLL
  for (int w = 0; w < 4; ++w) {
    first.word[w] = dtype == DType::f32   ? bit_cast<u32>(values[w])
                    : dtype == DType::f16 ? narrow_pair<F16>(values[2 * w], values[2 * w + 1])
                                          : narrow_pair<BF16>(values[2 * w], values[2 * w + 1]);
    second.word[w] = bit_cast<u32>(values[4 + w]);
  }
  if (count * bytes == 8) return simt::store_global(address, std::uint64_t{first.word[1]} << 32 | first.word[0]);
  simt::store_global(address, first);
  if (count * bytes == 32) simt::store_global(address + 16, second);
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
    return affine_bytes + (part * tokens + token) * pitch + 4 * (row ^ swizzle(row));
  }

  /// By the whole block, whose shared memory it overwrites. `spill(first_token)` stores a pass's accumulators.
  template <class Spill>
  static AW_DEVICE void store(const Problem& p, const Work& work, int batch, Spill spill) {
    const Epilogue& e = p.epilogue;
    const bool has_affine = e.row_scale.present() || e.channel_scale.present() || e.bias.present();
    const int thread = simt::in_vgpr(simt::thread_index());  // What follows from it is not hoisted above the K loop.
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
      for (u32 item = thread; item < static_cast<u32>((live + 7) & ~7) * runs; item += threads) {
        const auto token = static_cast<int>(item / (8 * runs) * 8 + item % 8);
        const auto row = static_cast<int>(item / 8 % runs * run_length);
        if (token >= live || row >= p.n - work.first_row) continue;
        Run values;
        load_run(token, row, has_affine, values);
        finish_run(e, batch, work.segment.first + first + token, work.first_row + row, p.n, values);
      }
      first += tokens;
      if (first < live_tokens) simt::barrier();
    } while (tokens < bm && first < live_tokens);
  }

 private:
  static AW_DEVICE void load_run(int token, int row, bool has_affine, Run& values) {
    AW_UNROLL
    for (int i = 0; i < run_length * parts; i += 2) {
      const int part = i / run_length;
      const int own = i % run_length;
      const auto pair = simt::load_shared<FloatPair>(offset(part, token, row + own));
      values[own] = part == 0 ? pair.first : values[own] + pair.first;
      values[own + 1] = part == 0 ? pair.second : values[own + 1] + pair.second;
    }
    if (!has_affine) return;
    AW_UNROLL
    for (int i = 0; i < run_length; ++i) {
      const auto own = simt::load_shared<FloatPair>(8 * (row + i));
      values[i] = Affine{own.first, own.second}(values[i]);
    }
  }
};

}  // namespace anywarp::gemm::tiled
