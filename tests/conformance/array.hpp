#pragma once

#include <anywarp/buffer.hpp>
#include <anywarp/tensor.hpp>
#include <functional>
#include <memory>

#include "tests/conformance/parallel.hpp"

namespace anywarp::conformance {

/// Dense values on the host. Copies share them. Its conversions are Eigen's, not the kernels'.
class Array {
 public:
  Array() = default;
  /// Uninitialised.
  Array(DType dtype, const Dims& shape);
  /// Element i is `value(i)`, rounded to the type.
  static Array generate(DType dtype, const Dims& shape, const std::function<double(i64)>& value);
  static Array filled(DType dtype, const Dims& shape, double value);

  bool present() const { return view_.present(); }
  DType dtype() const { return view_.dtype(); }
  const Dims& shape() const { return view_.shape(); }
  i64 elements() const { return view_.elements(); }
  std::size_t bytes() const { return elements() * size_of(dtype()); }
  unsigned char* data() const { return static_cast<unsigned char*>(view_.data()); }
  Array clone() const;

  void read(i64 first, i64 count, double* values) const;
  void write(i64 first, i64 count, const double* values) const;
  double get(i64 index) const;
  void set(i64 index, double value) const { write(index, 1, &value); }

 private:
  std::shared_ptr<Buffer> storage_;
  Tensor view_;
};

/// The most that rounding a value of this magnitude to `dtype` can change it.
double rounding_error(DType dtype, double magnitude);

/// The largest finite value.
double largest_value(DType dtype);

}  // namespace anywarp::conformance
