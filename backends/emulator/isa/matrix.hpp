#pragma once

// What the emulated matrix instructions have in common.

#include "isa/simt.hpp"

namespace anywarp::emulator {

/// Half `index` of some packed words.
template <class T>
float half_at(const u32* words, int index) {
  return to_float(T{static_cast<u16>(words[index / 2] >> (index % 2 * 16))});
}

/// Eight bytes to choose from, as in a permute.
inline u32 byte_of(u32 low, u32 high, u32 index) { return (index < 4 ? low : high) >> (index % 4 * 8) & 0xffU; }

/// One lane's registers.
struct MatrixOperands {
  float* c;
  const u32* a;
  const u32* b;

  static const MatrixOperands& of(void* const* operands, int lane) {
    return *static_cast<MatrixOperands*>(operands[lane]);
  }
};

/// The operands gathered from the lanes, and their product. It is rounded to f32 at each step, which errs at least as
/// much as the chips' wider adders do.
template <int rows, int cols, int depth>
struct Product {
  float a[rows][depth];
  float b[depth][cols];
  float c[rows][cols] = {};

  void multiply() {
    for (int row = 0; row < rows; ++row) {
      for (int k = 0; k < depth; ++k) {
        AW_VECTORISE
        for (int col = 0; col < cols; ++col) c[row][col] += a[row][k] * b[k][col];
      }
    }
  }
};

}  // namespace anywarp::emulator
