#pragma once

#include <string_view>
#include <vector>

#include "core/operation.hpp"

namespace anywarp {

/// Every operation of this build.
const std::vector<const Operation*>& operations();

/// Throws, listing the known names, when there is no such operation.
const Operation& find_operation(std::string_view name);

}  // namespace anywarp
