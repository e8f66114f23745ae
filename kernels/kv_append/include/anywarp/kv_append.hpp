#pragma once

#include <anywarp/cache_layout.hpp>
#include <anywarp/plan.hpp>

namespace anywarp {

/// Writes new tokens into a paged cache. For an fp8 cache it divides by the scales, and saturates.
/// A negative slot is skipped. One past the cache, or one given twice, is an error on the host. On a GPU the former
/// has nowhere to go, and attention over its page gives NaN; `validate` names either. A plan takes any T up to the
/// planned one.
struct KvAppend {
  Tensor k;        ///< [T, Hkv, D], f16 or bf16. D is a multiple of 8 up to 576.
  Tensor v;        ///< [T, Hkv, Dv], in k's type. Dv is a multiple of 8 up to 512.
  Tensor slots;    ///< [T], i32 or i64: page · page size + offset.
  Tensor k_cache;  ///< Updated. As `layout` says, in k's type, fp8 or fp8_fnuz.
  Tensor v_cache;  ///< Updated. In k_cache's type. If it is a view of each key's first Dv elements, v is dead.

  CacheLayout layout = CacheLayout::split;
  float k_scale = 1;
  float v_scale = 1;

  Tensor k_scales;  ///< Optional, in place of k_scale. [1] or [Hkv], f32.
  Tensor v_scales;  ///< Optional, in place of v_scale.

  static const detail::Operation& operation();
};

}  // namespace anywarp
