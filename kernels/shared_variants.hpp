#pragma once

#include "kernels/built_variants.hpp"

namespace anywarp {

/// For operations that share their kernels: variants that are written against `Shared`, as those of the operation
/// whose struct `convert` takes.
template <class Op, class Shared>
std::vector<Variant> shared_variants(Shared (*convert)(const Op&), std::vector<Variant> variants) {
  const auto adapt = [convert](auto& callback) {
    if (!callback) return;
    callback = [convert, shared = callback](const Op& op, const auto&... more) {
      const Shared converted = convert(op);
      return shared(OpRef{&converted}, more...);
    };
  };
  for (Variant& variant : variants) {
    adapt(variant.shared_bytes_for);
    adapt(variant.declines);
    adapt(variant.suits);
    adapt(variant.workspace_bytes);
    adapt(variant.uses_workspace);
    adapt(variant.needs_workspace);
    adapt(variant.launch);
  }
  return variants;
}

}  // namespace anywarp
