#pragma once

// Over an fp8 cache NVIDIA's decoding and Hopper's kernels multiply in f16, which holds it exactly. bf16 queries are
// brought into f16's range by a power of two for each row.

#include "backends/tile/warp.hpp"

namespace anywarp::attention {

class RowScale {
 public:
  /// With each pair of the row that this lane has.
  AW_DEVICE void include(u32 pair) { exponent_ = greater(exponent_, greater(pair >> 7 & 0xffU, pair >> 23 & 0xffU)); }

  /// Over the lanes that share the row.
  template <int lane_bits>
  AW_DEVICE void agree() {
    exponent_ = lesser(tile::reduce_lanes<lane_bits>(exponent_, tile::Max{}), 254U);
  }

  /// The row's largest goes to [2^14, 2^15).
  AW_DEVICE u32 as_f16(u32 pair) const {
    const auto up = bit_cast<float>((268 - exponent_) << 23);
    return narrow_pair<F16>(element<BF16>({{pair}}, 0) * up, element<BF16>({{pair}}, 1) * up);
  }

  /// What undoes that.
  AW_DEVICE float factor() const { return bit_cast<float>((exponent_ - 14) << 23); }

 private:
  u32 exponent_ = 15;  // Below this the factor would not be a normal float.
};

}  // namespace anywarp::attention
