#pragma once

// Primitives of sm_75: mma.m16n8k8 and ldmatrix, with no cp.async and no bf16. docs/architecture.md has the interface.

#include "backends/cuda/m16n8.hpp"
#include "backends/tile/register_copies.hpp"

namespace anywarp::tile {

/// bf16 is rescaled on its way into shared memory: see tile/rescale.hpp.
template <class T>
using Unit = F16;

template <int count>
using Copies = RegisterCopies<count>;

struct Atom : M16n8 {
  static AW_DEVICE void multiply(float (&c)[values], const Operand<F16> (&a)[a_rows], const Operand<F16>& b) {
    AW_UNROLL
    for (int w = 0; w < 4; ++w) ptx::mma_m16n8k8(c, {a[0].word[w], a[1].word[w]}, b.word[w]);
  }
};

using StreamAtom = Atom;

}  // namespace anywarp::tile
