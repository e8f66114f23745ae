#pragma once

// For few tokens: the weights are decoded in registers, and the lanes split K.

#include "kernels/gemm/cpu/operands.hpp"
#include "kernels/gemm/cpu/task.hpp"

AW_BEGIN_ISA
namespace anywarp::cpu {
inline namespace AW_ISA {

/// Past these, the blocked product is quicker, or has the room.
inline constexpr int most_streamed_tokens = 8, most_streamed_k = 1 << 16;

/// Takes `tokens` at a time. A core's prefetchers follow several streams faster than one, so the rows that go together
/// are far apart.
template <Codes codes, int tokens>
class StreamedProduct {
  using Rows = Decoder<codes>;
  static constexpr int step = Rows::step, streams = tokens == 1 || registers > 16 ? 4 : 2;
  /// The scales that each stream converts at once, unless one row has more.
  static constexpr int batch_groups = 512, most_groups = most_streamed_k / 16;
  static constexpr int prefetched_bytes = 1024;

  struct Scratch {
    TaskOutput output;
    alignas(64) float sums[tokens][Task::most_rows];
    // Each stream's start elsewhere in the L1's sets.
    alignas(64) float scales[streams][2][most_groups + 80];
    alignas(64) float x[tokens * (most_streamed_k + 16)];
  };

 public:
  static void run(const Task& task) {
    const gemm::Problem& p = task.p;
    auto& scratch = host::scratch<Scratch>();
    scratch.output.prepare(task);
    const int stride = ceil_div(p.k, step) * step + 16;
    for (int first = 0; first < task.tokens(); first += tokens) {
      for (int t = 0; t < tokens; ++t) {
        const int row = lesser(task.segment.first + first + t, task.segment.end - 1);
        Rows::read_token(p, task.x_type, task.segment.batch, row, 0, p.k, scratch.x + t * stride);
      }
      for (int half = 0; half < task.halves(); ++half) multiply_half(task, half, scratch, stride);
      for (int t = 0; t < lesser(tokens, task.tokens() - first); ++t)
        scratch.output.write(task, first + t, scratch.sums[t]);
    }
  }

 private:
  __attribute__((noinline)) static void multiply_half(const Task& task, int half, Scratch& scratch, int stride) {
    const gemm::Weights& w = task.p.w;
    const Rows decoder(w);
    const int k = task.p.k, groups = ((k - 1) >> w.group_shift) + 1;
    const int length = ceil_div(task.columns, +streams);
    const int batch = Rows::is_scaled ? greater(batch_groups / greater(groups, 1), 1) : length;
    const i64 pitch = w.data.row_pitch;
    for (int done = 0; done < length; done += batch) {
      const int count = lesser(batch, length - done);
      WeightRow rows[streams];
      int places[streams];
      for (int s = 0; s < streams; ++s) {
        // The last streams may overlap their neighbours, and then store the same sums again.
        const int first = lesser(s * length, task.columns - length) + done;
        const int row = task.first_row(half) + first;
        Rows::read_scales(w, task.segment.matrix, row, count, 0, groups, scratch.scales[s][0], scratch.scales[s][1]);
        rows[s] = {w.data.at(task.segment.matrix, row), scratch.scales[s][0], scratch.scales[s][1]};
        places[s] = half * task.half_stride() + first;
      }
      for (int i = 0; i < count; ++i) {
        Floats sums[tokens][streams] = {};
        int at = 0;
        for (; at + step <= k; at += step) add_step(decoder, rows, scratch.x, stride, at, step, sums);
        if (at < k) add_step(decoder, rows, scratch.x, stride, at, k - at, sums);
        AW_UNROLLED
        for (int s = 0; s < streams; ++s) {
          AW_UNROLLED
          for (int t = 0; t < tokens; ++t) scratch.sums[t][places[s] + i] = reduce(sums[t][s], Sum{});
          rows[s] = {rows[s].codes + pitch, rows[s].scales + groups, rows[s].zeros + groups};
        }
      }
    }
  }

  static AW_INLINE void add_step(const Rows& decoder, const WeightRow (&rows)[streams], const float* x, int stride,
                                 int k, int live, Floats (&sums)[tokens][streams]) {
    // Two streams' chains of FMAs overlap, and share the tokens' loads. Several tokens overlap by themselves.
    constexpr int together = tokens == 1 ? 2 : 1;
    AW_UNROLLED
    for (int first = 0; first < streams; first += together) {
      Ints spare[together];
      typename Rows::Step weights[together];
      Floats parts[together][tokens];
      AW_UNROLLED
      for (int s = 0; s < together; ++s) {
        __builtin_prefetch(rows[first + s].codes + i64{k} * Rows::bits / 8 + prefetched_bytes);
        weights[s] = decoder.decode(rows[first + s], k, live, spare[s]);
      }
      // Or the compiler would keep all the tokens' vectors for the next streams, and spill.
      if (registers < 32) asm volatile("" : "+r"(x));
      AW_UNROLLED
      for (int j = 0; j < Rows::vectors; ++j) {
        AW_UNROLLED
        for (int i = 0; i < together * tokens; ++i) {
          const int s = i / tokens, t = i % tokens;
          Floats& sum = Rows::is_scaled ? parts[s][t] : sums[t][first + s];
          const Floats product = weights[s].value(j) * load(x + t * stride + k + j * lanes);
          sum = Rows::is_scaled && j == 0 ? product : sum + product;
          if (Rows::is_scaled) keep_in_order(sum);
        }
      }
      AW_UNROLLED
      for (int i = 0; Rows::is_scaled && i < together * tokens; ++i)
        sums[i % tokens][first + i / tokens] += parts[i / tokens][i % tokens] * weights[i / tokens].scale;
    }
  }
};

}  // namespace AW_ISA
}  // namespace anywarp::cpu
AW_END_ISA
