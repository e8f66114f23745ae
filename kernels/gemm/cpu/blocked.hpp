#pragma once

// For many tokens, blocked for the caches as in Goto's GEMM. The lanes are tokens, so the weights, which are the larger
// operand, need no transposing: a *strip* of their rows is decoded into the L1, and meets each *panel* of tokens from
// the L2.

#include "backends/cpu/product.hpp"
#include "kernels/gemm/cpu/operands.hpp"
#include "kernels/gemm/cpu/task.hpp"

AW_BEGIN_ISA
namespace anywarp::cpu {
inline namespace AW_ISA {

template <Codes codes>
class BlockedProduct {
  using Rows = Decoder<codes>;
  static constexpr int strip_rows = most_sums / 2, panel_tokens = 2 * lanes, depth = 256;
  /// Of the tokens, in the L2. Fewer tokens thus go further along each row of weights, which suits the memory.
  static constexpr int block_floats = Task::most_tokens * depth;
  static constexpr int strip_stride = depth + 16;
  static_assert(Task::row_grain % strip_rows == 0 && Task::row_grain % lanes == 0);

  struct Scratch {
    TaskOutput output;
    alignas(64) float strip[strip_rows][strip_stride];
    alignas(64) float scales[2][strip_rows * depth / 16 + lanes];
    alignas(64) float token_rows[lanes][Task::most_rows];  // On their way into the panels, and out of the sums.
    alignas(64) float panels[block_floats];
    alignas(64) float sums[Task::most_rows * Task::most_tokens];  // By strip, then vector of tokens, then row.
  };

 public:
  static void run(const Task& task) { BlockedProduct(task).run(); }

 private:
  explicit BlockedProduct(const Task& task)
      : task_(task), scratch_(host::scratch<Scratch>()), tokens_(ceil_div(task.tokens(), lanes) * lanes) {}

  void run() const {
    const int k = task_.p.k, block_k = block_floats / (tokens_ * depth) * depth;
    for (int first = 0; first == 0 || first < k; first += block_k) {
      const int end = lesser(first + block_k, k);
      for (int at = first; at < end; at += depth) pack_tokens(at, lesser(at + depth, end), panels_at(at - first));
      for (int half = 0; half < task_.halves(); ++half) {
        for (int row = 0; row < task_.columns; row += strip_rows) {
          for (int at = first; at == 0 || at < end; at += depth) {
            const int length = lesser(+depth, end - at);
            decode_strip(task_.first_row(half) + row, lesser(+strip_rows, task_.columns - row), at, length);
            multiply_strip(panels_at(at - first), length, at == 0, sums_at(half * task_.half_stride() + row, 0));
          }
        }
      }
    }
    write();
  }

  float* panels_at(int k) const { return scratch_.panels + k * tokens_; }
  float* sums_at(int row, int token) const {
    return scratch_.sums + (row / strip_rows * tokens_ + token) * strip_rows + row % strip_rows * lanes;
  }
  static int padded(int length) { return ceil_div(length, +Rows::step) * Rows::step; }

  /// The last panel may have one vector.
  void pack_tokens(int first, int end, float* panels) const {
    const gemm::Segment& own = task_.segment;
    for (int token = 0; token < tokens_; token += lanes) {
      const int live = lesser(lanes, task_.tokens() - token);
      for (int t = 0; t < live; ++t)
        Rows::read_token(task_.p, task_.x_type, own.batch, own.first + token + t, first, end, scratch_.token_rows[t]);
      const int start = token / panel_tokens * panel_tokens, width = lesser(+panel_tokens, tokens_ - start);
      float* to = panels + start * depth + token - start;
      for (int k = 0; k < padded(end - first); k += lanes) {
        Floats square[lanes];
        AW_UNROLLED
        for (int t = 0; t < lanes; ++t) square[t] = load(scratch_.token_rows[lesser(t, live - 1)] + k);
        transpose(square);
        AW_UNROLLED
        for (int i = 0; i < lanes; ++i) store(to + (k + i) * width, square[i]);
      }
    }
  }

  __attribute__((noinline)) void decode_strip(int first_row, int rows, int first, int length) const {
    const gemm::Weights& w = task_.p.w;
    const Rows decoder(w);
    const int first_group = first >> w.group_shift;
    const int groups = length > 0 ? ((first + length - 1) >> w.group_shift) + 1 - first_group : 0;
    Rows::read_scales(w, task_.segment.matrix, first_row, rows, first_group, groups, scratch_.scales[0],
                      scratch_.scales[1]);
    const i64 ahead = strip_rows * w.data.row_pitch;
    for (int r = 0; r < strip_rows; ++r) {
      const int live = lesser(r, rows - 1);
      const WeightRow row{w.data.at(task_.segment.matrix, first_row + live) + i64{first} * Rows::bits / 8,
                          scratch_.scales[0] + live * groups, scratch_.scales[1] + live * groups};
      float* floats = scratch_.strip[r];
      for (int k = 0; k < length; k += Rows::step) {
        __builtin_prefetch(row.codes + ahead + k * Rows::bits / 8, 0, 2);
        const auto decode = [&](int count) AW_INLINED {
          Ints spare;
          const typename Rows::Step step = decoder.decode(row, k, count, spare);
          AW_UNROLLED
          for (int j = 0; j < Rows::vectors; ++j) {
            // An infinite scale must not reach past K.
            store(floats + k + j * lanes,
                  Rows::is_scaled ? step.without_dead(step.value(j) * step.scale(), j) : step.value(j));
          }
        };
        length - k >= Rows::step ? decode(Rows::step) : decode(length - k);
      }
    }
  }

  void multiply_strip(const float* panels, int length, bool is_first, float* sums) const {
    for (int token = 0; token < tokens_; token += panel_tokens) {
      const auto multiply = token + lanes < tokens_ ? multiply_panel<2> : multiply_panel<1>;
      multiply(scratch_.strip[0], panels + token * depth, padded(length), is_first, sums + token * strip_rows);
    }
  }

  template <int vectors>
  __attribute__((noinline)) static void multiply_panel(const float* strip, const float* panel, int length,
                                                       bool is_first, float* totals) {
    AW_UNROLLED
    for (int i = 0; i < vectors * strip_rows * lanes; i += 16) __builtin_prefetch(totals + i, 1);
    Floats sums[strip_rows][vectors];
    cpu::multiply(strip, strip_stride, panel, vectors * lanes, length, sums);
    AW_UNROLLED
    for (int i = 0; i < vectors * strip_rows; ++i) {
      const Floats own = sums[i % strip_rows][i / strip_rows];
      store(totals + i * lanes, is_first ? own : load(totals + i * lanes) + own);
    }
  }

  void write() const {
    scratch_.output.prepare(task_);
    for (int token = 0; token < tokens_; token += lanes) {
      for (int half = 0; half < task_.halves(); ++half) {
        const int start = half * task_.half_stride(), end = start + task_.columns;
        for (int row = start; row < end; row += lanes) {
          Floats square[lanes];
          AW_UNROLLED
          for (int r = 0; r < lanes; ++r) square[r] = load(sums_at(lesser(row + r, end - 1), token));
          transpose(square);
          AW_UNROLLED
          for (int t = 0; t < lanes; ++t) store(scratch_.token_rows[t] + row, square[t]);
        }
      }
      for (int t = 0; t < lesser(lanes, task_.tokens() - token); ++t)
        scratch_.output.write(task_, token + t, scratch_.token_rows[t]);
    }
  }

  const Task& task_;
  Scratch& scratch_;
  int tokens_;  // In whole vectors.
};

}  // namespace AW_ISA
}  // namespace anywarp::cpu
AW_END_ISA
