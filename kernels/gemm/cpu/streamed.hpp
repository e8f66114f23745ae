#pragma once

// For few tokens: the weights are decoded in registers, and the lanes split K.

#include "kernels/gemm/cpu/fixed_point.hpp"
#include "kernels/gemm/cpu/normal_fp8.hpp"
#include "kernels/gemm/cpu/operands.hpp"
#include "kernels/gemm/cpu/short_token.hpp"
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
  static constexpr int batch_groups = 256, most_groups = most_streamed_k / 16;
  /// One token leaves the conversion of the weights as most of the work, so these formats have their own ways.
  static constexpr bool is_fixed_point = tokens == 1 && Rows::bits == 4,
                        has_own_bytes = tokens == 1 && Rows::bits == 8 && !Rows::has_zeros;
  using ByteToken = std::conditional_t<codes == Codes::fp8, Fp8Token<most_streamed_k>, ShortToken<most_streamed_k>>;
  using OwnToken = std::conditional_t<is_fixed_point, FixedPointToken<codes, most_streamed_k>,
                                      std::conditional_t<has_own_bytes, ByteToken, char>>;

  struct Scratch {
    TaskOutput output;
    alignas(64) float sums[tokens][Task::most_rows];
    // Each stream's start elsewhere in the L1's sets.
    alignas(64) float scales[streams][2][most_groups + 80];
    alignas(64) float x[tokens * (most_streamed_k + 16)];
    OwnToken token;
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
      if constexpr (is_fixed_point || has_own_bytes) scratch.token.prepare(scratch.x, p.k);
      for (int half = 0; half < task.halves(); ++half) multiply_half(task, half, scratch, stride);
      for (int t = 0; t < lesser(tokens, task.tokens() - first); ++t)
        scratch.output.write(task, first + t, scratch.sums[t]);
    }
  }

 private:
  /// Among the half's columns. The last streams may overlap their neighbours, and then store the same sums again.
  static AW_INLINE int start_of(const Task& task, int stream) {
    const int length = ceil_div(task.columns, +streams);
    return lesser(stream * length, task.columns - length);
  }

  /// Asks for the scales or zeros of a later row. A whole batch's misses at once would stall the core.
  class GroupsAhead {
   public:
    AW_INLINE GroupsAhead(const MatrixStack& all, int matrix, int row, int groups)
        : first_(all.data != nullptr ? all.at(matrix, row) : nullptr),
          pitch_(all.row_pitch),
          bytes_(all.data != nullptr && all.column_pitch <= 4 ? groups * all.column_pitch : 0) {}

    AW_INLINE void prefetch(const int (&starts)[streams], int row) const {
      for (i64 byte = 0; byte < bytes_; byte += 64) {
        AW_UNROLLED
        for (const int start : starts) __builtin_prefetch(first_ + (start + row) * pitch_ + byte, 0, 2);
      }
    }

   private:
    const char* first_;
    i64 pitch_, bytes_;
  };

  __attribute__((noinline)) static void multiply_half(const Task& task, int half, Scratch& scratch, int stride) {
    const gemm::Weights& w = task.p.w;
    const Rows decoder(w);
    const int k = task.p.k, groups = ((k - 1) >> w.group_shift) + 1;
    const int matrix = task.segment.matrix, first_row = task.first_row(half), length = ceil_div(task.columns, +streams);
    const int batch = Rows::is_scaled ? greater(batch_groups / greater(groups, 1), 1) : length;
    // Rows of fp8 share their scales, which stay in the cache.
    constexpr bool has_own_scales = Rows::is_scaled && codes != Codes::fp8;
    const GroupsAhead scales(w.scale, matrix, has_own_scales ? first_row : 0, groups),
        zeros(w.zero, matrix, first_row, groups);
    const i64 pitch = w.data.row_pitch;
    int starts[streams];
    const char* firsts[streams];
    for (int s = 0; s < streams; ++s) {
      starts[s] = start_of(task, s);
      firsts[s] = w.data.at(matrix, first_row + starts[s]);
    }
    const auto prefetch_groups = [&](int row) AW_INLINED {
      if (has_own_scales) scales.prefetch(starts, row);
      if (Rows::has_zeros) zeros.prefetch(starts, row);
    };
    // A small matrix is soon over, so the first misses must overlap too.
    for (int i = 0; i < lesser(batch, length); ++i) prefetch_groups(i);
    for (int byte = 0; byte < WeightRow::prefetched_bytes(Rows::bits); byte += 64) {
      for (const char* first : firsts) __builtin_prefetch(first + byte, 0, 2);
    }
    for (int done = 0; done < length; done += batch) {
      const int count = lesser(batch, length - done);
      for (int s = 0; s < streams; ++s) {
        Rows::read_scales(w, matrix, first_row + starts[s] + done, count, 0, groups, scratch.scales[s][0],
                          scratch.scales[s][1]);
      }
      for (int i = 0; i < count; ++i) {
        prefetch_groups(done + i + batch);
        WeightRow rows[streams];
        AW_UNROLLED
        for (int s = 0; s < streams; ++s)
          rows[s] = {firsts[s] + (done + i) * pitch, scratch.scales[s][0] + i * groups,
                     scratch.scales[s][1] + i * groups};
        Floats sums[tokens][streams] = {};
        add_rows(decoder, rows, scratch, stride, k, sums);
        AW_UNROLLED
        for (int j = 0; j < tokens * streams; ++j) {
          const int t = j / streams, s = j % streams;
          scratch.sums[t][half * task.half_stride() + starts[s] + done + i] = reduce(sums[t][s], Sum{});
        }
      }
    }
  }

  static AW_INLINE void add_rows(const Rows& decoder, const WeightRow (&rows)[streams], const Scratch& scratch,
                                 int stride, int k, Floats (&sums)[tokens][streams]) {
    int at = 0;
    if constexpr (is_fixed_point) {
      scratch.token.add(decoder, rows, sums[0]);
      for (int i = 0; i < scratch.token.unfit_steps(); ++i)
        add_step(decoder, rows, scratch.x, stride, scratch.token.unfit_step(i), step, sums);
      at = k / step * step;
    } else {
      if constexpr (has_own_bytes) at = scratch.token.add(decoder, rows, scratch.x, sums[0]);
      // Two steps of half a cache line share a prefetch.
      if constexpr (tokens == 1 && step * Rows::bits == 256) {
        for (; at + 2 * step <= k; at += 2 * step) {
          add_step(decoder, rows, scratch.x, stride, at, step, sums);
          add_step(decoder, rows, scratch.x, stride, at + step, step, sums, /*prefetches=*/false);
        }
      }
      for (; at + step <= k; at += step) add_step(decoder, rows, scratch.x, stride, at, step, sums);
    }
    if (at < k) add_step(decoder, rows, scratch.x, stride, at, k - at, sums);
  }

  static AW_INLINE void add_step(const Rows& decoder, const WeightRow (&rows)[streams], const float* x, int stride,
                                 int k, int live, Floats (&sums)[tokens][streams], bool prefetches = true) {
    // The streams' chains of FMAs overlap, and share the token's loads. Several tokens overlap by themselves.
    constexpr int together = tokens > 1 ? 1 : registers > 16 && Rows::bits == 8 ? 4 : 2;
    AW_UNROLLED
    for (int first = 0; first < streams; first += together) {
      Ints spare[together];
      typename Rows::Step weights[together];
      Floats parts[together][tokens];
      AW_UNROLLED
      for (int s = 0; s < together; ++s) {
        if (prefetches) rows[first + s].template prefetch<Rows::bits>(k);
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
        sums[i % tokens][first + i / tokens] += parts[i / tokens][i % tokens] * weights[i / tokens].scale();
    }
  }
};

}  // namespace AW_ISA
}  // namespace anywarp::cpu
AW_END_ISA
