#pragma once

#include <anywarp/cache_layout.hpp>
#include <anywarp/plan.hpp>
#include <anywarp/rope_style.hpp>

namespace anywarp {

/// What precedes attention, in one launch: an RMS norm of each head of q and k, RoPE, and the write to the cache. It
/// rotates q in place, and leaves k and v as they were. Each result is rounded once.
///
/// Positions and slots are as for Rope and KvAppend: a token with a negative slot has only its q rotated. A plan takes
/// any T up to the planned one.
struct RopeAppend {
  Tensor q;          ///< Updated. [T, Hq, D], f16 or bf16. D is a multiple of 8 up to 576.
  Tensor k;          ///< [T, Hkv, D], in q's type.
  Tensor v;          ///< [T, Hkv, Dv], in q's type. Dv is a multiple of 8 up to 512.
  Tensor cos;        ///< [P, R/2], f32 or q's type, with R <= D.
  Tensor sin;        ///< As cos.
  Tensor slots;      ///< [T], i32 or i64: page · page size + offset.
  Tensor k_cache;    ///< Updated. As `layout` says, in q's type, fp8 or fp8_fnuz.
  Tensor v_cache;    ///< Updated. In k_cache's type. If it is a view of each key's first Dv elements, v is dead.
  Tensor positions;  ///< Optional. [T], i32 or i64: each token's row of cos. Without it, token t uses row t mod P.
  Tensor q_weight;   ///< Optional. [D], f32 or q's type. Without it q is not normalised.
  Tensor k_weight;   ///< Optional. The same for k.
  Tensor k_scales;   ///< Optional, in place of k_scale. [1] or [Hkv], f32.
  Tensor v_scales;   ///< Optional, in place of v_scale.

  RopeStyle style = RopeStyle::half;
  CacheLayout layout = CacheLayout::split;
  float k_scale = 1;  ///< Divides an fp8 cache's keys.
  float v_scale = 1;  ///< Divides its values.
  float eps = 1e-5F;
  float weight_offset = 0;  ///< Added to each weight, in f32.

  static const detail::Operation& operation();
};

}  // namespace anywarp
