#pragma once

namespace anywarp {

/// Which elements make pair i: i and i + R/2, or 2i and 2i + 1.
enum class RopeStyle : int { half, interleaved };

}  // namespace anywarp
