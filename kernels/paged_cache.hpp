#pragma once

// The cache arguments that paged_attention and kv_append have in common.

#include <anywarp/cache_layout.hpp>

#include "core/fail.hpp"
#include "kernels/head_vectors.hpp"

namespace anywarp {

inline Attribute layout_attribute(std::size_t offset) {
  return {"layout", offset, Attribute::Type::choice, {"split", "nhd", "hnd"}};
}

class PagedCache {
 public:
  template <class Op>
  explicit PagedCache(const Op& op)
      : k_(op.k_cache), v_(op.v_cache), layout_(op.layout), scaled_(op.k_scale != 1 || op.v_scale != 1) {}

  int pages() const { return static_cast<int>(k_.shape(0)); }
  int page_size() const { return static_cast<int>(k_.shape(key_axes().slot)); }
  int heads() const { return static_cast<int>(k_.shape(key_axes().head)); }

  HeadVectors keys() const { return HeadVectors::of(k_, key_axes()); }
  HeadVectors values() const { return HeadVectors::of(v_, is_split() ? HeadVectors::Axes{0, 3, 1, 2} : key_axes()); }

  /// Whether each aligned 16 bytes of the values hold one element of eight successive tokens.
  bool values_run_along_tokens() const {
    return is_split() && !is_fp8() && page_size() % 8 == 0 && rows_aligned(v_, 16);
  }

  /// `tokens` is the argument, of shape [T, H, D], that fixes the half type and the head size.
  void check(const char* operation, const char* tokens_name, const Tensor& tokens) const {
    const char* axes = is_split()                    ? "[P, Hkv, D / x, page, x] in the split layout"
                       : layout_ == CacheLayout::nhd ? "[P, page, Hkv, D] in the nhd layout"
                                                     : "[P, Hkv, page, D] in the hnd layout";
    const Argument k(operation, "k_cache", k_);
    k.has_type({tokens.dtype(), DType::fp8, DType::fp8_fnuz}).has_rank(is_split() ? 5 : 4, axes).has_contiguous_rows();
    const i64 size = tokens.shape(2);
    const i64 x = 16 / size_of(k_.dtype());
    if (is_split() && size % x != 0) {
      fail("{}: the head size is {}; an fp8 cache in the split layout needs a multiple of {}", operation, size, x);
    }
    k.has_shape(
        is_split() ? Dims{pages(), heads(), size / x, page_size(), x} : Dims{pages(), k_.shape(1), k_.shape(2), size},
        Argument(operation, tokens_name, tokens), axes);
    if (page_size() == 0) fail("{}: k_cache has shape {}; a page must hold a token", operation, to_string(k_.shape()));
    Argument(operation, "v_cache", v_)
        .has_type({k_.dtype()})
        .has_shape(is_split() ? Dims{pages(), heads(), size, page_size()} : k_.shape(), k,
                   is_split() ? "[P, Hkv, D, page] in the split layout" : axes)
        .has_contiguous_rows();
    if (scaled_ && !is_fp8()) {
      fail("{}: k_scale and v_scale apply to an fp8 cache, and k_cache has type {}; leave them at 1", operation,
           to_string(k_.dtype()));
    }
  }

 private:
  bool is_fp8() const { return size_of(k_.dtype()) == 1; }
  bool is_split() const { return layout_ == CacheLayout::split; }

  HeadVectors::Axes key_axes() const {
    if (is_split()) return {0, 3, 1, 4, 2};
    return layout_ == CacheLayout::nhd ? HeadVectors::Axes{0, 1, 2, 3} : HeadVectors::Axes{0, 2, 1, 3};
  }

  const Tensor& k_;
  const Tensor& v_;
  CacheLayout layout_;
  bool scaled_;
};

}  // namespace anywarp
