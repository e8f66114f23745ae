#include "tests/conformance/array.hpp"

#include <Eigen/Core>
#include <cmath>
#include <cstring>

#include "tests/conformance/fp8_values.hpp"

namespace anywarp::conformance {
namespace {

template <class Function>
auto with_element_type(DType dtype, Function function) {
  switch (dtype) {
    case DType::f16: return function(Eigen::half{});
    case DType::bf16: return function(Eigen::bfloat16{});
    case DType::i8: return function(std::int8_t{});
    // Their bytes, since an element of fp4 is two values.
    case DType::fp4:
    case DType::e8m0:
    case DType::u8: return function(std::uint8_t{});
    case DType::i64: return function(std::int64_t{});
    case DType::i32: return function(std::int32_t{});
    case DType::fp8: return function(ReferenceFp8<false>{});
    case DType::fp8_fnuz: return function(ReferenceFp8<true>{});
    case DType::f32: break;
  }
  return function(float{});
}

}  // namespace

Array::Array(DType dtype, const Dims& shape) : view_(nullptr, dtype, shape, Device::host()) {
  storage_ = std::make_shared<Buffer>(Device::host(), std::max<std::size_t>(bytes(), 1));
  view_ = Tensor(storage_->data(), dtype, shape, Device::host());
}

Array Array::generate(DType dtype, const Dims& shape, const std::function<double(i64)>& value) {
  Array array(dtype, shape);
  constexpr i64 grain = 1 << 14;
  parallel_ranges(array.elements(), grain, [&](i64 begin, i64 end) {
    std::vector<double> values(end - begin);
    for (i64 i = begin; i < end; ++i) values[i - begin] = value(i);
    array.write(begin, end - begin, values.data());
  });
  return array;
}

Array Array::filled(DType dtype, const Dims& shape, double value) {
  return generate(dtype, shape, [value](i64 /*index*/) { return value; });
}

Array Array::clone() const {
  Array copy(dtype(), shape());
  std::memcpy(copy.data(), data(), bytes());
  return copy;
}

void Array::read(i64 first, i64 count, double* values) const {
  with_element_type(dtype(), [&](auto type) {
    const auto* elements = reinterpret_cast<const decltype(type)*>(data()) + first;
    for (i64 i = 0; i < count; ++i) values[i] = static_cast<double>(elements[i]);
  });
}

void Array::write(i64 first, i64 count, const double* values) const {
  with_element_type(dtype(), [&](auto type) {
    auto* elements = reinterpret_cast<decltype(type)*>(data()) + first;
    for (i64 i = 0; i < count; ++i) elements[i] = static_cast<decltype(type)>(values[i]);
  });
}

double Array::get(i64 index) const {
  double value = 0;
  read(index, 1, &value);
  return value;
}

double rounding_error(DType dtype, double magnitude) {
  return with_element_type(dtype, [&](auto type) {
    using Limits = std::numeric_limits<decltype(type)>;
    if (Limits::is_integer) return 0.0;
    int exponent = 0;
    std::frexp(std::max(magnitude, static_cast<double>(Limits::min())), &exponent);
    return std::ldexp(1.0, exponent - Limits::digits - 1);
  });
}

double largest_value(DType dtype) {
  return with_element_type(dtype,
                           [](auto type) { return static_cast<double>(std::numeric_limits<decltype(type)>::max()); });
}

}  // namespace anywarp::conformance
