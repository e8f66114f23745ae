#pragma once

#include <cstdint>

namespace anywarp {

/// Element types. "Half" in a contract means f16 or bf16.
enum class DType : std::uint8_t { f16, bf16, f32, i8, u8, i32 };

constexpr int size_of(DType dtype) {
  switch (dtype) {
    case DType::i8:
    case DType::u8: return 1;
    case DType::f16:
    case DType::bf16: return 2;
    case DType::f32:
    case DType::i32: return 4;
  }
  return 0;
}

const char* to_string(DType dtype);

}  // namespace anywarp
