#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/operation.hpp"

namespace anywarp {

/// The variants that `request` names: one by its full name, a tier's, or all when it is empty.
/// Throws, listing the known names, when there are none.
std::vector<const Variant*> find_variants(const Operation& operation, std::string_view request);

/// Why `variant` cannot compute `op` on `device`; empty if it can.
std::string obstacle(const Variant& variant, const void* op, Device device, const PlanOptions& options);

/// What is used when no rule applies.
const Variant& default_variant(const Operation& operation, const void* op, Device device, const PlanOptions& options);

/// The variant to use, followed by the others that fit the device, to fall back on in that order.
std::vector<const Variant*> select_variants(const Operation& operation, const void* op, Device device,
                                            const PlanOptions& options);

}  // namespace anywarp
