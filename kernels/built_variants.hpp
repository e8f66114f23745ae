#pragma once

#include "backends/cpu/isa.hpp"
#include "kernels/tiers.hpp"

namespace anywarp {

/// The variants of the tiers that this build has for the including operation, best tier first.
template <class Op>
std::vector<Variant> built_variants() {
  std::vector<Variant> all;
  const auto add = [&](const std::vector<Variant>& more) { all.insert(all.end(), more.begin(), more.end()); };
  if constexpr (ANYWARP_HAS_NATIVE) add(native_variants<Op>());
  if constexpr (ANYWARP_HAS_CPU) add(cpu::variants<Op>());
  if constexpr (ANYWARP_HAS_TILE) add(tile_variants<Op>());
  if constexpr (ANYWARP_HAS_GENERIC) add(generic_variants<Op>());
  return all;
}

}  // namespace anywarp
