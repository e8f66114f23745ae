#pragma once

#include <cstring>
#include <string>

#include "tests/conformance/array.hpp"

namespace anywarp::conformance {

/// The dense layouts of a paged cache, from their definitions.
struct CacheShape {
  std::string layout;
  DType dtype;
  i64 pages, page, heads, size;

  i64 x() const { return 16 / size_of(dtype); }

  Dims shape(bool values) const {
    if (layout == "split") return values ? Dims{pages, heads, size, page} : Dims{pages, heads, size / x(), page, x()};
    return layout == "nhd" ? Dims{pages, page, heads, size} : Dims{pages, heads, page, size};
  }

  /// Of element d of a head's vector at `slot`, which counts through all pages.
  i64 index(bool values, i64 slot, i64 head, i64 d) const {
    if (layout == "nhd") return (slot * heads + head) * size + d;
    const i64 first = (slot / page * heads + head) * page * size;
    if (layout == "hnd") return first + slot % page * size + d;
    return first + (values ? d * page + slot % page : (d / x() * page + slot % page) * x() + d % x());
  }
};

/// NaN in every floating type.
inline Array all_nan(DType dtype, const Dims& shape) {
  Array array(dtype, shape);
  std::memset(array.data(), 0xff, array.bytes());
  return array;
}

}  // namespace anywarp::conformance
