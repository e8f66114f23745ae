#pragma once

#include "backends/maths.hpp"

namespace anywarp {

AW_SHARED_CODE float sigmoid(float x) { return reciprocal(1 + power_of_two(-log2_e * x)); }

}  // namespace anywarp
