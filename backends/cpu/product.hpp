#pragma once

// The micro-kernel of every product that is bound by arithmetic: outer products, summed in registers.

#include "backends/cpu/vectors.hpp"

AW_BEGIN_ISA
namespace anywarp::cpu {
inline namespace AW_ISA {

/// The sums that leave registers for the operands.
inline constexpr int most_sums = registers * 3 / 4;

/// sums[r][v] = Σ scalars[r][k] · vectors[k][v], over `depth` values of k. The strides are in floats.
template <int rows, int count>
AW_INLINE void multiply(const float* scalars, int scalar_stride, const float* vectors, int vector_stride, int depth,
                        Floats (&sums)[rows][count]) {
  static_assert(rows * count <= most_sums);
  AW_UNROLLED
  for (int i = 0; i < rows * count; ++i) sums[i / count][i % count] = Floats{};
  for (int k = 0; k < depth; ++k, ++scalars, vectors += vector_stride) {
    Floats own[count];
    AW_UNROLLED
    for (int v = 0; v < count; ++v) own[v] = load(vectors + v * lanes);
    AW_UNROLLED
    for (int i = 0; i < rows * count; ++i)
      sums[i / count][i % count] += scalars[i / count * scalar_stride] * own[i % count];
  }
}

}  // namespace AW_ISA
}  // namespace anywarp::cpu
AW_END_ISA
