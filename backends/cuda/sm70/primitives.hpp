#pragma once

// Primitives of sm_70. One mma.m8n8k4 is four independent 8 x 8 x 4 products, and lane l works on product
// (l / 4) % 4. The two atoms share those four out differently. docs/architecture.md has the interface.

#include "backends/cuda/widen.hpp"
#include "backends/tile/register_copies.hpp"

namespace anywarp::tile {

inline constexpr int lanes = 32;
inline constexpr bool has_matrix_unit = true;
/// A pass of the banks may serve two chunks, two or four apart, of each of four rows. Those rows get 0, 3, 5 and 6.
AW_DEVICE u32 row_swizzle(u32 row) { return (row & 1) * 3 ^ (row >> 1 & 1) * 5 ^ (row & 4); }

/// The unit takes only f16, so bf16 is rescaled on its way into shared memory: see tile/rescale.hpp.
template <class T>
using Unit = F16;

template <int count>
using Copies = RegisterCopies<count>;

template <int mask>
AW_DEVICE u32 exchange_xor(u32 value) {
  return simt::shuffle_xor(value, mask);
}

struct QuadPairProducts {
  static constexpr int cols = 8, a_rows = 1, values = 8, c_rows = 2;
  static constexpr int row_lanes = 0b10;
  static constexpr bool has_matrix_loads = false;

  static AW_DEVICE int b_row(int lane) { return (lane & 3) + 4 * (lane >> 4); }
  static AW_DEVICE constexpr int c_slot(int value) { return value / 2 % 2; }
  static AW_DEVICE int c_col(int lane, int value) { return (value & 5) + (lane & 2); }

  static AW_DEVICE void multiply(float (&c)[values], const Operand<F16> (&a)[a_rows], const Operand<F16>& b) {
    ptx::mma_m8n8k4(c, {a[0].word[0], a[0].word[1]}, {b.word[0], b.word[1]});
    ptx::mma_m8n8k4(c, {a[0].word[2], a[0].word[3]}, {b.word[2], b.word[3]});
  }
};

/// The products take eight rows each, dealt out so that lane l holds row l: neighbours then read different banks.
struct Atom : QuadPairProducts {
  static constexpr int rows = 32, k_groups = 1, partial_lanes = 0;

  static AW_DEVICE int a_row(int lane, int /*index*/) { return lane; }
  static AW_DEVICE int k_group(int /*lane*/) { return 0; }
  static AW_DEVICE int c_row(int lane, int slot) { return (lane & ~2) + 2 * slot; }
  static AW_SHARED_CODE constexpr int carried_key(int column) { return column; }

  /// A lane holds half of its own row and half of lane l ^ 2's, so the two swap.
  template <class T>
  static AW_DEVICE void carry(int lane, const float (*c)[values], Operand<T> (&a)[a_rows]) {
    const bool upper = (lane & 2) != 0;
    AW_UNROLL
    for (int v = 0; v < values; v += 4) {
      const u32 slot0 = narrow_pair<F16>(c[0][v], c[0][v + 1]);
      const u32 slot1 = narrow_pair<F16>(c[0][v + 2], c[0][v + 3]);
      const u32 received = exchange_xor<2>(upper ? slot0 : slot1);
      a[0].word[v / 2] = upper ? received : slot0;
      a[0].word[v / 2 + 1] = upper ? slot1 : received;
    }
  }
};

/// The products share eight rows and split k, so that a load from global memory covers 64 bytes of each row.
struct StreamAtom : QuadPairProducts {
  static constexpr int rows = 8, k_groups = 4, partial_lanes = 0b1100;

  static AW_DEVICE int a_row(int lane, int /*index*/) { return b_row(lane); }
  // Bit-reversed, so that the two products of a quarter-warp read shared memory 64 bytes apart.
  static AW_DEVICE int k_group(int lane) { return (lane >> 1 & 2) + (lane >> 3 & 1); }
  static AW_DEVICE int c_row(int lane, int slot) { return (lane & 1) + 2 * slot + 4 * (lane >> 4); }
};

}  // namespace anywarp::tile
