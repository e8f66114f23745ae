#pragma once

#include <vector>

#include "core/operation.hpp"

namespace anywarp {

// A tier's file specialises its function for each operation that it implements.
template <class Op>
std::vector<Variant> native_variants();
template <class Op>
std::vector<Variant> tile_variants();
template <class Op>
std::vector<Variant> generic_variants();

}  // namespace anywarp
