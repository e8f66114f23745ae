#pragma once

// Every GEMM of the library is lowered to Operands on the host, and those to one Problem for the kernels.

#include "core/arguments.hpp"
#include "kernels/gemm/epilogue.hpp"
#include "kernels/gemm/format.hpp"
#include "kernels/gemm/scheduler.hpp"

namespace anywarp::gemm {

// Each tier has a list of variants for each of these families. All take Operands.
struct Halves;     // linear and gated_linear
struct Quantised;  // quant_gemm
struct TopK;       // quant_gemm_topk
struct BlockFp8;   // fp8_gemm and its grouped forms

/// A tensor is a matrix or a stack of them. A batch is a matrix of x and out, of which only `masked` has several.
struct Operands {
  Format format = Format::half;
  RowMap row_map = RowMap::dense;
  Tensor x, x_scale, w, scale, zero, channel_scale, bias, perm, indices;
  Tensor x_rows;       // In some kernels, for each ragged row, the i32 row of x and x_scale that it takes.
  Tensor out;          // Top-k's values.
  Tensor top_indices;  // Top-k's indices.
  int group_size = 0;  // 0 where `scale` and `zero` have one value a row.
  int top_k = 0;
  Activation activation = Activation::none;
  bool gated = false;
  bool constant_weights = false;
  i64 alignment = 1;      // Promised of contiguous groups, and trusted only for speed.
  i64 expected_rows = 0;  // That share a matrix of weights, where that is not M. For choosing a kernel.

  i64 batches() const { return x.rank() == 3 ? x.shape(0) : 1; }
  i64 matrices() const { return w.rank() == 3 ? w.shape(0) : 1; }
  i64 m() const { return x_rows.present() ? x_rows.shape(0) : x.shape(x.rank() - 2); }
  i64 n() const { return w.shape(w.rank() - 2); }
  i64 k() const { return x.shape(x.rank() - 1); }
  i64 columns() const { return gated ? n() / 2 : n(); }
  i64 group_rows() const { return greater<i64>(row_map == RowMap::dense ? m() : expected_rows, 1); }
  /// How many runs of `group_rows` there are.
  i64 runs() const {
    return row_map == RowMap::contiguous || row_map == RowMap::ragged ? ceil_div(m(), group_rows()) : batches();
  }
  /// Whether a weight is more than its code, before the sum over K.
  bool has_groups() const { return group_size > 0 || zero.present() || format == Format::int4; }
};

struct Problem {
  MatrixStack x;
  Weights w;
  Scheduler scheduler;
  int n, k;
  bool aligned;  // Whether every row of x and w starts on 16 bytes.
  bool x_is_fnuz;
  MatrixStack x_scale;
  Epilogue epilogue;

  static Problem of(const Operands& op) {
    const auto size = [](i64 extent) { return static_cast<int>(extent); };
    const auto stack = [](const Tensor& tensor) {
      if (tensor.rank() != 1) return tensor.present() ? MatrixStack::of(tensor) : MatrixStack{};
      return MatrixStack{static_cast<char*>(tensor.data()), 0, tensor.stride(0) * size_of(tensor.dtype()), 0};
    };
    const bool grouped = op.group_size > 0;
    const bool in_blocks = op.format == Format::fp8 || op.format == Format::block_fp8;
    return {stack(op.x),
            {stack(op.w), grouped ? stack(op.scale) : MatrixStack{}, stack(op.zero), op.format, op.scale.dtype(),
             op.w.dtype() == DType::fp8_fnuz, grouped ? __builtin_ctz(op.group_size) : 31,
             in_blocks ? __builtin_ctz(scale_block) : 0},
            {IndexVector::of(op.indices), op.row_map, size(op.batches()), size(op.matrices()), size(op.m())},
            size(op.n()),
            size(op.k()),
            rows_aligned(op.x, 16) && rows_aligned(op.w, 16),
            op.x.dtype() == DType::fp8_fnuz,
            stack(op.x_scale),
            {grouped ? Channels{} : Channels::of(op.scale), Channels::of(op.channel_scale), Channels::of(op.bias),
             Curve::of(op.activation), stack(op.out), op.out.dtype(), op.gated, size(op.columns())}};
  }

  AW_SHARED_CODE int m() const { return scheduler.m; }

  /// Fills the rows that depend on a bad index with NaN, for every `step`th index from `first` on.
  template <class Memory>
  AW_SHARED_CODE void mark_bad_rows(i64 first, i64 step) const {
    scheduler.for_each_bad_row<Memory>(first, step, [&](int batch, int row) {
      fill_with_nan<Memory>(epilogue.out_type, epilogue.out.at(batch, row), epilogue.columns);
    });
  }
};

}  // namespace anywarp::gemm
