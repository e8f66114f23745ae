#pragma once

#include <cstdint>

namespace anywarp {

/// Element types. "Half" in a contract means f16 or bf16. fp8 is OCP e4m3fn on every platform;
/// fp8_fnuz is gfx942's own e4m3fnuz. An element of fp4 is a byte of two e2m1 values, the first in the low nibble.
/// e8m0 is 2^(byte − 127), and 255 is NaN.
enum class DType : std::uint8_t { f16, bf16, f32, i8, u8, i32, fp8, fp8_fnuz, fp4, e8m0, i64 };

constexpr int size_of(DType dtype) {
  switch (dtype) {
    case DType::fp8:
    case DType::fp8_fnuz:
    case DType::fp4:
    case DType::e8m0:
    case DType::i8:
    case DType::u8: return 1;
    case DType::f16:
    case DType::bf16: return 2;
    case DType::f32:
    case DType::i32: return 4;
    case DType::i64: return 8;
  }
  return 0;
}

const char* to_string(DType dtype);

}  // namespace anywarp
