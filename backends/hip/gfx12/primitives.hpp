#pragma once

// RDNA 4's WMMA takes eight values a lane, and multiplies e4m3fn itself.

#include "backends/hip/rdna.hpp"

namespace anywarp::tile {

template <>
struct Operand<Fp8> {
  u32 word[2];
};

using Fp8Unit = Fp8;
inline constexpr float fp8_product_scale = 1;

AW_DEVICE Operand<Fp8Unit> operand_from_fp8(u32 low, u32 high, bool /*is_fnuz*/) { return {{low, high}}; }

struct Atom : Wmma {
  static AW_DEVICE int b_row(int lane) { return lane & 15; }
  static AW_DEVICE int c_col(int lane, int value) { return 8 * (lane >> 4) + value; }
  static AW_SHARED_CODE constexpr int carried_key(int column) { return column; }

  template <class T>
  static AW_DEVICE void multiply(float (&c)[values], const Operand<T> (&a)[a_rows], const Operand<T>& b) {
    gcn::wmma<T>(c, b.word, a[0].word);
  }
};

using StreamAtom = Atom;

}  // namespace anywarp::tile
