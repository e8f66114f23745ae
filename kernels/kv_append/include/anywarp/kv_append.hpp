#pragma once

#include <anywarp/cache_layout.hpp>
#include <anywarp/plan.hpp>

namespace anywarp {

/// Writes new tokens into a paged cache. For an fp8 cache it divides by the scales, and saturates.
/// A negative slot is skipped. So is one past the cache, and `validate` names that, or a slot that is given twice.
/// A plan takes any T up to the planned one.
struct KvAppend {
  Tensor k;        ///< [T, Hkv, D], f16 or bf16. D is a multiple of 8 up to 256.
  Tensor v;        ///< As k.
  Tensor slots;    ///< [T], i32: page · page size + offset.
  Tensor k_cache;  ///< Updated. As `layout` says, in k's type or fp8.
  Tensor v_cache;  ///< Updated. In k_cache's type.

  CacheLayout layout = CacheLayout::split;
  float k_scale = 1;
  float v_scale = 1;

  static const detail::Operation& operation();
};

}  // namespace anywarp
