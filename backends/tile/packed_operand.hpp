#pragma once

// Operands as matrix units take them: eight values of one row, two halves to a word.

#include "isa/simt.hpp"

namespace anywarp::tile {

template <class T>
struct Operand {
  u32 word[4];
};

template <class T>
AW_DEVICE Operand<T> operand_from_halves(const Chunk& chunk) {
  return {{chunk.word[0], chunk.word[1], chunk.word[2], chunk.word[3]}};
}

/// The two odd e4m3fn bytes of a word, as f16 pairs that are 256 times too small.
/// The exponent moves down one bit; NaN, whose seven low bits are all set, carries into the bit that this frees.
AW_DEVICE u32 fp8_pair_as_small_f16(u32 word) {
  const u32 magnitudes = word >> 1 & 0x3f803f80U;
  return (word & 0x80008000U) | magnitudes | ((magnitudes + 0x00800080U) & 0x40004000U);
}

}  // namespace anywarp::tile
