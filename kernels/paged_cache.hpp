#pragma once

// The cache arguments that paged_attention, kv_append and rope_append have in common.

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
      : k_(op.k_cache),
        v_(op.v_cache),
        k_scales_(op.k_scales),
        v_scales_(op.v_scales),
        k_scale_(op.k_scale),
        v_scale_(op.v_scale),
        layout_(op.layout) {}

  int pages() const { return static_cast<int>(k_.shape(0)); }
  int page_size() const { return static_cast<int>(k_.shape(key_axes().slot)); }
  int heads() const { return static_cast<int>(k_.shape(key_axes().head)); }
  int value_size() const { return static_cast<int>(v_.shape(is_split() ? 2 : 3)); }

  CacheScale key_scale() const { return CacheScale::of(k_scales_, k_scale_); }
  CacheScale value_scale() const { return CacheScale::of(v_scales_, v_scale_); }

  /// Whether each value is the first part of its key, as in MLA.
  bool values_are_in_keys() const {
    return !is_split() && v_.data() == k_.data() && v_.strides() == k_.strides() && v_.shape(3) < k_.shape(3);
  }

  HeadVectors keys() const { return HeadVectors::of(k_, key_axes()); }
  HeadVectors values() const { return HeadVectors::of(v_, is_split() ? HeadVectors::Axes{0, 3, 1, 2} : key_axes()); }

  /// Whether each aligned 16 bytes of the values hold one element of successive tokens.
  bool values_run_along_tokens() const {
    return is_split() && page_size() * size_of(v_.dtype()) % 16 == 0 && rows_aligned(v_, 16);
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
    const char* value_axes = is_split() ? "[P, Hkv, Dv, page] in the split layout" : axes;
    const Argument v(operation, "v_cache", v_);
    v.has_type({k_.dtype()}).has_rank(4, value_axes);
    v.has_shape(is_split() ? Dims{pages(), heads(), value_size(), page_size()}
                           : Dims{pages(), k_.shape(1), k_.shape(2), value_size()},
                k, value_axes)
        .has_contiguous_rows();
    check_head_size(operation, "v_cache", value_size(), max_value_size);
    if (v_.data() != nullptr && v_.data() == k_.data() && !is_split() && value_size() > size)
      fail("{}: v_cache starts where k_cache does, so its head size of {} may be {} at most", operation, value_size(),
           size);
    check_scale(operation, "k_scale", "k_scales", k_scale_, k_scales_);
    check_scale(operation, "v_scale", "v_scales", v_scale_, v_scales_);
  }

 private:
  void check_scale(const char* operation, const char* name, const char* plural, float scale,
                   const Tensor& scales) const {
    if (scale != 1 && !is_fp8()) {
      fail("{}: k_scale and v_scale apply to an fp8 cache, and k_cache has type {}; leave them at 1", operation,
           to_string(k_.dtype()));
    }
    if (!scales.present()) return;
    if (!is_fp8())
      fail("{}: {} applies to an fp8 cache, and k_cache has type {}", operation, plural, to_string(k_.dtype()));
    if (scale != 1) fail("{}: {} takes the place of {}; leave that at 1", operation, plural, name);
    Argument(operation, plural, scales)
        .has_type({DType::f32})
        .has_shape({scales.elements() == 1 ? 1 : heads()}, Argument(operation, "k_cache", k_),
                   "one for each head, or [1]");
  }

  bool is_fp8() const { return size_of(k_.dtype()) == 1; }
  bool is_split() const { return layout_ == CacheLayout::split; }

  HeadVectors::Axes key_axes() const {
    if (is_split()) return {0, 3, 1, 4, 2};
    return layout_ == CacheLayout::nhd ? HeadVectors::Axes{0, 1, 2, 3} : HeadVectors::Axes{0, 2, 1, 3};
  }

  const Tensor& k_;
  const Tensor& v_;
  const Tensor& k_scales_;
  const Tensor& v_scales_;
  float k_scale_, v_scale_;
  CacheLayout layout_;
};

}  // namespace anywarp
