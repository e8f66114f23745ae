#pragma once

#include "backends/numeric.hpp"

namespace anywarp {

/// A logit's place in the order of top-k: above 0, with NaN highest and both zeros equal.
AW_SHARED_CODE u32 rank_of(float logit) {
  const auto bits = bit_cast<u32>(logit);
  const u32 magnitude = bits & 0x7fffffffU;
  if (magnitude > 0x7f800000U) return 0xffc00000U;
  return bits == magnitude ? 0x80000000U + magnitude : 0x80000000U - magnitude;
}

AW_SHARED_CODE float value_of(u32 rank) {
  return bit_cast<float>(rank >= 0x80000000U ? rank - 0x80000000U : 0U - rank);
}

}  // namespace anywarp
