#pragma once

#include "backends/numeric.hpp"

namespace anywarp {

/// For searches that the tile tier makes with a whole warp.
struct OneLane {
  static constexpr int lanes = 1;

  static AW_SHARED_CODE int lane() { return 0; }
  static AW_SHARED_CODE int least(int value) { return value; }
  static AW_SHARED_CODE int total(int value) { return value; }
  static AW_SHARED_CODE int of_lane(int value, int /*lane*/) { return value; }
};

}  // namespace anywarp
