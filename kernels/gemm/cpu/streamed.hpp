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
    AW_UNROLLED
    for (int s = 0; s < streams; ++s) {
      __builtin_prefetch(rows[s].codes + i64{k} * Rows::bits / 8 + prefetched_bytes);
      const typename Rows::Step weights = decoder.decode(rows[s], k, live);
      AW_UNROLLED
      for (int t = 0; t < tokens; ++t) {
        const float* own = x + t * stride + k;
        Floats part = Rows::is_scaled ? weights.values[0] * load(own) : sums[t][s] + weights.values[0] * load(own);
        AW_UNROLLED
        for (int j = 1; j < Rows::vectors; ++j) part += weights.values[j] * load(own + j * lanes);
        sums[t][s] = Rows::is_scaled ? sums[t][s] + part * weights.scale : part;
      }
    }
  }
};

}  // namespace AW_ISA
}  // namespace anywarp::cpu
AW_END_ISA
