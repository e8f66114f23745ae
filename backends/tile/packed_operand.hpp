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

}  // namespace anywarp::tile
