#include <algorithm>
#include <anywarp/tensor.hpp>
#include <cstdlib>

#include "core/fail.hpp"

namespace anywarp {
namespace {

// Leaves room to multiply by an element size and to add up the axes without overflow.
constexpr std::int64_t max_span = std::int64_t{1} << 56;

/// Without a division, since a binding makes its tensors anew for every call.
bool product_fits(std::int64_t a, std::int64_t b) {
  std::int64_t product = 0;
  return !__builtin_mul_overflow(a, b, &product) && product <= max_span && product >= -max_span;
}

const Dims& checked_shape(const Dims& shape) {
  std::int64_t elements = 1;
  for (const std::int64_t extent : shape) {
    if (extent < 0 || extent > Tensor::max_extent) {
      fail("tensor: shape {} has a dimension outside 0 to {}", to_string(shape), Tensor::max_extent);
    }
    if (!product_fits(extent, elements)) fail("tensor: shape {} has more than 2^56 elements", to_string(shape));
    elements *= std::max<std::int64_t>(extent, 1);
  }
  return shape;
}

Dims dense_strides(const Dims& shape) {
  Dims strides = shape;
  std::int64_t stride = 1;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    strides[axis] = stride;
    stride *= std::max<std::int64_t>(shape[axis], 1);
  }
  return strides;
}

}  // namespace

const char* to_string(DType dtype) {
  switch (dtype) {
    case DType::f16: return "f16";
    case DType::bf16: return "bf16";
    case DType::f32: return "f32";
    case DType::i8: return "i8";
    case DType::u8: return "u8";
    case DType::i32: return "i32";
    case DType::fp8: return "fp8";
    case DType::fp8_fnuz: return "fp8_fnuz";
    case DType::fp4: return "fp4";
    case DType::e8m0: return "e8m0";
    case DType::i64: return "i64";
  }
  return "unknown";
}

Dims::Dims(const std::int64_t* values, std::size_t rank) : rank_(static_cast<int>(rank)) {
  if (rank > max_rank) fail("tensor: {} dimensions given; the most is {}", rank, max_rank);
  std::copy_n(values, rank, values_.begin());
}

std::string to_string(const Dims& dims) {
  if (dims.rank() == 0) return "[]";
  return "[" + list_names(dims, [](std::int64_t value) { return std::to_string(value); }) + "]";
}

Tensor::Tensor(const void* data, DType dtype, const Dims& shape, Device device)
    : Tensor(data, dtype, shape, dense_strides(checked_shape(shape)), device) {}

Tensor::Tensor(const void* data, DType dtype, const Dims& shape, const Dims& strides, Device device)
    : data_(const_cast<void*>(data)),
      shape_(checked_shape(shape)),
      strides_(strides),
      device_(device),
      dtype_(dtype),
      present_(true) {
  if (strides.rank() != shape.rank()) {
    fail("tensor: shape {} needs {} strides; {} given", to_string(shape), shape.rank(), to_string(strides));
  }
  for (int axis = 0; axis < rank(); ++axis) {
    if (!product_fits(strides[axis], std::max<std::int64_t>(shape[axis], 1))) {
      fail("tensor: shape {} with strides {} spans more than 2^56 elements", to_string(shape), to_string(strides));
    }
  }
}

std::int64_t Tensor::elements() const {
  std::int64_t count = present_ ? 1 : 0;
  for (const std::int64_t extent : shape_) count *= extent;
  return count;
}

Tensor Tensor::slice(int axis, std::int64_t begin, std::int64_t end) const {
  if (axis < 0 || axis >= rank() || begin < 0 || begin > end || end > shape(axis)) {
    fail("tensor: [{}, {}) on axis {} is not inside shape {}", begin, end, axis, to_string(shape_));
  }
  Tensor part = *this;
  part.shape_[axis] = end - begin;
  if (data_ != nullptr) part.data_ = static_cast<char*>(data_) + begin * stride(axis) * size_of(dtype_);
  return part;
}

}  // namespace anywarp
