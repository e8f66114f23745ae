#pragma once

// A thread's share of a GEMM, and its way from accumulators to the output.

#include "backends/cpu/elements.hpp"
#include "kernels/gemm/problem.hpp"

AW_BEGIN_ISA
namespace anywarp::cpu {
inline namespace AW_ISA {

/// Top-k keeps the highest rank of each vector of columns.
inline constexpr int top_k_span = lanes;

/// Some columns of the output, for one segment's tokens. Gated, it has two *halves*: the gates, and their partners.
struct Task {
  static constexpr int most_tokens = 256, most_rows = 1056;
  /// A half starts on a multiple of this, which leaves room for whole vectors and strips.
  static constexpr int row_grain = 48;

  const gemm::Problem& p;
  DType x_type;
  gemm::Segment segment;
  int column, columns;

  AW_INLINE int tokens() const { return segment.end - segment.first; }
  AW_INLINE int halves() const { return p.epilogue.gated ? 2 : 1; }
  AW_INLINE int half_stride() const { return ceil_div(columns, +row_grain) * row_grain; }
  /// Among the weights.
  AW_INLINE int first_row(int half) const { return column + half * p.epilogue.columns; }
};

class TaskOutput {
 public:
  void prepare(const Task& task) {
    const gemm::Epilogue& e = task.p.epilogue;
    for (int half = 0; half < task.halves(); ++half) {
      for (int i = 0; i < task.columns; i += lanes) {
        const auto read = [&](const gemm::Channels& all, float absent) {
          if (!all.present()) return splat(absent);
          return Elements::of(all.of_matrix(task.segment.matrix)).load(task.first_row(half) + i, task.columns - i);
        };
        store(scales_ + half * task.half_stride() + i, read(e.row_scale, 1) * read(e.channel_scale, 1));
        store(biases_ + half * task.half_stride() + i, read(e.bias, 0));
      }
    }
  }

  /// One token's.
  void write(const Task& task, int token, const float* sums) const {
    const gemm::Epilogue& e = task.p.epilogue;
    const int row = task.segment.first + token, columns = task.columns, partners = task.half_stride();
    const auto affine = [&](int i) { return load(sums + i) * load(scales_ + i) + load(biases_ + i); };
    if (e.keeps_maxima()) {
      for (int i = 0; i < columns; i += lanes)
        *e.maximum(row, (task.column + i) / lanes) =
            highest_rank(first_lanes(affine(i), columns - i, minus_infinity()));
      return;
    }
    const Elements out(e.out.at(task.segment.batch, row, task.column), e.out_type);
    const gemm::Curve curve = e.curve;
    const bool gated = e.gated;
    for (int i = 0; i < columns; i += lanes) {
      const Floats value = curved(curve, affine(i));
      out.store(i, gated ? value * affine(partners + i) : value, columns - i);
    }
  }

 private:
  static AW_INLINE Floats curved(const gemm::Curve& curve, Floats x) {
    if (!curve.smooth) return maximum(x, splat(curve.floor));
    const Floats s = minimum(x * x, splat(1e4F));
    const float* p = curve.p;
    return x / (1 + powers_of_two(x * (p[0] + s * (p[1] + s * (p[2] + s * (p[3] + s * p[4]))))));
  }

  /// As `rank_of`.
  static AW_INLINE u32 highest_rank(Floats logits) {
    const Ints size = magnitude_bits(logits);
    const Ints ranks = size > 0x7f800000 ? Ints{} + 0x7fc00000 : Ints(logits) < 0 ? -size : size;
    return static_cast<u32>(reduce(ranks, Max{})) + 0x80000000U;
  }

  alignas(64) float scales_[Task::most_rows], biases_[Task::most_rows];
};

}  // namespace AW_ISA
}  // namespace anywarp::cpu
AW_END_ISA
