#pragma once

// Quantised weights as arguments, one matrix or a stack of them: their format, and its checks.

#include "kernels/gemm/arguments.hpp"

namespace anywarp::gemm {

/// From any `w` and `scale`: the checks come after it. Where the format fixes `group_size`, that may be 0.
inline void set_quantised_format(Operands& op, int group_size) {
  switch (op.w.dtype()) {
    case DType::i8: op.format = Format::int8; break;
    case DType::u8: op.format = Format::int4; break;
    case DType::fp4: op.format = op.scale.dtype() == DType::e8m0 ? Format::mxfp4 : Format::nvfp4; break;
    default: op.format = Format::fp8;
  }
  op.group_size = group_size;
  if (group_size != 0 || is_integer(op.format)) return;
  if (op.format == Format::fp8) {
    op.group_size = op.scale.rank() == op.w.rank() ? scale_block : 0;
  } else {
    op.group_size = op.format == Format::mxfp4 ? 32 : 16;
  }
}

inline void check_scale_type(const Names& names, const Operands& op) {
  const char* name = names.operation;
  if (!is_fp4(op.format)) {
    Argument(name, names.scale, op.scale).has_type({op.x.dtype(), DType::f32});
  } else if (op.scale.dtype() != DType::e8m0 && op.scale.dtype() != DType::fp8) {
    fail("{}: {} has type {}; fp4 weights need e8m0 (MXFP4) or fp8 (NVFP4, whose f32 scale is {})", name, names.scale,
         to_string(op.scale.dtype()), names.channel_scale);
  }
}

inline void check_group_size(const Names& names, const Operands& op) {
  const char* name = names.operation;
  const int size = op.group_size;
  const char* needed = nullptr;
  if (op.format == Format::mxfp4) {
    if (size != 32) needed = "32 for MXFP4, whose scale is e8m0";
  } else if (op.format == Format::nvfp4) {
    if (size != 16) needed = "16 for NVFP4, whose scale is fp8";
  } else if (op.format == Format::fp8) {
    if (size != 0 && size != scale_block) needed = "128 for fp8 weights, or 0 for one scale a row";
  } else if (size != 0 && size != 32 && size != 64 && size != 128) {
    needed = "32, 64 or 128, or 0 for one scale a row";
  }
  if (needed != nullptr) fail("{}: group_size is {}; it must be {}", name, size, needed);
}

inline void check_scales(const Names& names, const Operands& op) {
  const char* name = names.operation;
  check_scale_type(names, op);
  check_group_size(names, op);
  const Argument w(name, names.w, op.w);
  const Argument scale(name, names.scale, op.scale);
  if (op.group_size == 0) {
    scale.has_shape(op.w.rank() == 3 ? Dims{op.matrices(), op.n()} : Dims{op.n()}, w,
                    "one scale for each row, unless group_size is given");
  } else if (const i64 groups = ceil_div<i64>(op.k(), op.group_size); op.format == Format::fp8) {
    scale.has_shape(shaped(op.w, ceil_div<i64>(op.n(), scale_block), groups), w,
                    "one scale for each 128 x 128 block, partial ones included; or [N], one for each row");
  } else {
    scale.has_shape(shaped(op.w, op.n(), groups), w,
                    "one scale for each group_size weights of a row, partial groups included");
  }
  if (!op.zero.present()) return;
  if (!is_integer(op.format))
    fail("{}: {} is for integer weights, and {} has type {}", name, names.zero, names.w, to_string(op.w.dtype()));
  Argument(name, names.zero, op.zero).has_type({op.w.dtype()}).has_shape(op.scale.shape(), scale, "one for each scale");
}

}  // namespace anywarp::gemm
