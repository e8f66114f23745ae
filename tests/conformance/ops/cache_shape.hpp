#pragma once

#include <cstring>
#include <string>

#include "tests/conformance/case.hpp"

namespace anywarp::conformance {

/// The dense layouts of a paged cache, from their definitions.
struct CacheShape {
  std::string layout;
  DType dtype;
  i64 pages = 0, page = 0, heads = 0, size = 0;
  i64 value_size = size;

  i64 size_of_vector(bool values) const { return values ? value_size : size; }
  i64 x() const { return 16 / size_of(dtype); }

  Dims shape(bool values) const {
    if (layout == "split")
      return values ? Dims{pages, heads, value_size, page} : Dims{pages, heads, size / x(), page, x()};
    const i64 own = size_of_vector(values);
    return layout == "nhd" ? Dims{pages, page, heads, own} : Dims{pages, heads, page, own};
  }

  /// Of element d of a head's vector at `slot`, which counts through all pages.
  i64 index(bool values, i64 slot, i64 head, i64 d) const {
    const i64 own = size_of_vector(values);
    if (layout == "nhd") return (slot * heads + head) * own + d;
    const i64 first = (slot / page * heads + head) * page * own;
    if (layout == "hnd") return first + slot % page * own + d;
    return first + (values ? d * page + slot % page : (d / x() * page + slot % page) * x() + d % x());
  }
};

/// v_cache, as a view of the first `size` elements of each key.
inline Operand values_in(const Array& k_cache, i64 size) {
  Operand view = Operand::input("v_cache", k_cache);
  view.shape[3] = size;
  return view;
}

/// NaN in every floating type.
inline Array all_nan(DType dtype, const Dims& shape) {
  Array array(dtype, shape);
  std::memset(array.data(), 0xff, array.bytes());
  return array;
}

}  // namespace anywarp::conformance
