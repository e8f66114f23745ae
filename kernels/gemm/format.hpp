#pragma once

// The formats of weights, and what a stored code means. Each tier decodes them in bulk in its own way.

#include "backends/views.hpp"

namespace anywarp::gemm {

/// In `block_fp8` the activations are fp8 too. In the others they are halves.
enum class Format { half, int8, int4, fp8, mxfp4, nvfp4, block_fp8 };

/// The side of a block of fp8 scales.
inline constexpr int scale_block = 128;

AW_SHARED_CODE constexpr bool is_fp4(Format format) { return format == Format::mxfp4 || format == Format::nvfp4; }
AW_SHARED_CODE constexpr bool is_integer(Format format) { return format == Format::int8 || format == Format::int4; }
AW_SHARED_CODE constexpr int bits_of(Format format) {
  return format == Format::half ? 16 : format == Format::int4 || is_fp4(format) ? 4 : 8;
}

/// The value of the code in the low bits, before its zero and scale.
template <Format format>
AW_SHARED_CODE float decode(u32 bits, bool is_fnuz) {
  const auto byte = static_cast<u8>(bits);
  if (format == Format::int8) return static_cast<std::int8_t>(byte);
  if (format == Format::int4) return static_cast<float>(byte & 15);
  if (is_fp4(format)) return fp4_to_float(byte);
  return is_fnuz ? to_float(Fp8Fnuz{byte}) : to_float(Fp8{byte});
}

/// A weight is (code − zero) · scale.
struct alignas(8) GroupScale {
  float scale;
  int zero;
};

/// A stack of weight matrices, with the scales and zeros that apply before the sum over K. One scale a row is not among
/// them: the epilogue applies it.
struct Weights {
  MatrixStack data, scale, zero;
  Format format;
  DType scale_type;
  bool is_fnuz;
  int group_shift;      // From k to its group. 31 where a row is one group.
  int scale_row_shift;  // From a row to its row of scales.

  AW_SHARED_CODE const char* scale_at(int matrix, int row, int group) const {
    return scale.at(matrix, row >> scale_row_shift, group);
  }

  template <class Memory>
  AW_SHARED_CODE float scale_of(int matrix, int row, int group) const {
    if (scale.data == nullptr) return 1;
    const char* address = scale_at(matrix, row, group);
    if (!is_fp4(format)) return FloatVector{address, 0, scale_type}.at<Memory>(0);
    const auto byte = Memory::template load<u8>(address);
    return format == Format::mxfp4 ? to_float(E8m0{byte}) : to_float(Fp8{byte});
  }

  template <class Memory>
  AW_SHARED_CODE int zero_of(int matrix, int row, int group) const {
    if (zero.data == nullptr) return format == Format::int4 ? 8 : 0;
    const auto byte = Memory::template load<u8>(zero.at(matrix, row, group));
    return format == Format::int4 ? lesser<int>(byte, 128) : static_cast<std::int8_t>(byte);
  }

  template <class Memory>
  AW_SHARED_CODE GroupScale group_of(int matrix, int row, int group) const {
    return {scale_of<Memory>(matrix, row, group), zero_of<Memory>(matrix, row, group)};
  }
};

}  // namespace anywarp::gemm
