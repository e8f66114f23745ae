#pragma once

#include <anywarp/anywarp.h>

#include <anywarp/tensor.hpp>
#include <string_view>

namespace anywarp {

/// One of our types, in DLPack's terms and by its name in PyTorch.
struct ForeignType {
  DType dtype;
  const char* name;
  int code, bits, lanes = 1;
};

inline constexpr ForeignType foreign_types[] = {{DType::bf16, "bfloat16", kDLBfloat, 16},
                                                {DType::f16, "float16", kDLFloat, 16},
                                                {DType::f32, "float32", kDLFloat, 32},
                                                {DType::i32, "int32", kDLInt, 32},
                                                {DType::i64, "int64", kDLInt, 64},
                                                {DType::i8, "int8", kDLInt, 8},
                                                {DType::u8, "uint8", kDLUInt, 8},
                                                {DType::fp8, "float8_e4m3fn", ANYWARP_DL_FLOAT8_E4M3FN, 8},
                                                {DType::fp8_fnuz, "float8_e4m3fnuz", ANYWARP_DL_FLOAT8_E4M3FNUZ, 8},
                                                {DType::e8m0, "float8_e8m0fnu", ANYWARP_DL_FLOAT8_E8M0FNU, 8},
                                                {DType::fp4, "float4_e2m1fn_x2", ANYWARP_DL_FLOAT4_E2M1FN, 4, 2}};

/// A tensor in DLPack's terms, whichever header spelled them.
struct ForeignTensor {
  const void* data;
  int device_type, device_id;
  int code, bits, lanes;
  int rank;
  const std::int64_t* shape;
  const std::int64_t* strides;  // Null if it is dense.

  template <class DlpackTensor>
  static ForeignTensor of(const DlpackTensor& own) {
    return {own.data != nullptr ? static_cast<char*>(own.data) + own.byte_offset : nullptr,
            own.device.device_type,
            own.device.device_id,
            own.dtype.code,
            own.dtype.bits,
            own.dtype.lanes,
            own.ndim,
            own.shape,
            own.strides};
  }

  /// Null for a type that anywarp does not take.
  const ForeignType* type() const {
    for (const ForeignType& known : foreign_types) {
      if (code == known.code && bits == known.bits && lanes == known.lanes) return &known;
    }
    return nullptr;
  }

  /// Throws, in these names, for what the library has no word for.
  Tensor view(std::string_view operation, std::string_view name) const;
};

/// Throws for a device type that is not the host or this build's kind of GPU.
Device foreign_device(int type, int id);

}  // namespace anywarp
