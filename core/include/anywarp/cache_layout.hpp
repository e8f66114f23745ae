#pragma once

namespace anywarp {

/// How a paged cache holds P pages of `page` tokens, each with Hkv heads of D elements.
enum class CacheLayout : int {
  split,  ///< Keys [P, Hkv, D / x, page, x], where x elements are 16 bytes. Values [P, Hkv, D, page].
  nhd,    ///< Both [P, page, Hkv, D].
  hnd,    ///< Both [P, Hkv, page, D].
};

}  // namespace anywarp
