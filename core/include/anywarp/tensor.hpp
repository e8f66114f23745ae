#pragma once

#include <anywarp/device.hpp>
#include <anywarp/dtype.hpp>
#include <array>
#include <cstdint>
#include <initializer_list>
#include <string>

namespace anywarp {

/// A shape or a set of strides.
class Dims {
 public:
  static constexpr int max_rank = 6;

  Dims() = default;
  Dims(std::initializer_list<std::int64_t> values) : Dims(values.begin(), values.size()) {}
  /// Copies the values of any contiguous container of std::int64_t.
  template <class Container>
  static Dims of(const Container& values) {
    return {values.data(), values.size()};
  }

  int rank() const { return rank_; }
  std::int64_t operator[](int axis) const { return values_[axis]; }
  std::int64_t& operator[](int axis) { return values_[axis]; }
  const std::int64_t* begin() const { return values_.data(); }
  const std::int64_t* end() const { return values_.data() + rank_; }

  friend bool operator==(const Dims& a, const Dims& b) { return a.rank_ == b.rank_ && a.values_ == b.values_; }
  friend bool operator!=(const Dims& a, const Dims& b) { return !(a == b); }

 private:
  Dims(const std::int64_t* values, std::size_t rank);

  std::array<std::int64_t, max_rank> values_{};
  int rank_ = 0;
};

std::string to_string(const Dims& dims);

/// A strided view of memory that the caller owns. Strides count elements.
/// A default-constructed tensor is absent, which is how an optional argument is left out.
class Tensor {
 public:
  /// No dimension may be larger. A tensor as a whole may be: offsets are 64-bit.
  static constexpr std::int64_t max_extent = 2'000'000'000;

  Tensor() = default;
  /// A dense row-major tensor. The library writes only through the arguments that a contract calls outputs.
  Tensor(const void* data, DType dtype, const Dims& shape, Device device);
  Tensor(const void* data, DType dtype, const Dims& shape, const Dims& strides, Device device);

  bool present() const { return present_; }
  void* data() const { return data_; }
  DType dtype() const { return dtype_; }
  Device device() const { return device_; }
  int rank() const { return shape_.rank(); }
  const Dims& shape() const { return shape_; }
  const Dims& strides() const { return strides_; }
  std::int64_t shape(int axis) const { return shape_[axis]; }
  std::int64_t stride(int axis) const { return strides_[axis]; }
  std::int64_t elements() const;

  /// Points the view at other memory of the same layout, on the same device.
  void set_data(const void* data) { data_ = const_cast<void*>(data); }

  /// The view of indices [begin, end) along one axis.
  Tensor slice(int axis, std::int64_t begin, std::int64_t end) const;

 private:
  void* data_ = nullptr;
  Dims shape_;
  Dims strides_;
  Device device_;
  DType dtype_ = DType::f32;
  bool present_ = false;
};

}  // namespace anywarp
