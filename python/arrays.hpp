#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <anywarp/tensor.hpp>
#include <forward_list>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "capi/foreign_tensor.hpp"
#include "core/parameters.hpp"

namespace anywarp::python {

namespace nb = nanobind;

/// As Python's `str` gives it.
std::string text_of(nb::handle value);

/// A string that is never released.
inline nb::handle interned(const char* text) { return PyUnicode_InternFromString(text); }

/// An argument as its framework describes it.
struct Array {
  bool present;
  bool is_plain;  // A PyTorch tensor or parameter. A subclass may make its outputs in its own way.
  ForeignTensor foreign;
};

/// Where an array's sizes and strides are kept, if its framework does not keep them.
struct Layout {
  std::int64_t shape[Dims::max_rank], strides[Dims::max_rank];
};

/// A call's arrays, which stay valid while this lives. Nothing is copied or converted.
class Views {
 public:
  static constexpr std::size_t most_arrays = 20;

  /// Throws, in these names, for anything that is neither None nor an array that can be read in place.
  Views(const nb::tuple& arrays, const char* operation, const std::vector<const TensorParameter*>& parameters);

  const Array* begin() const { return arrays_; }
  const Array* end() const { return arrays_ + count_; }
  const Array& operator[](std::size_t index) const { return arrays_[index]; }
  void leave_out(std::size_t index) { arrays_[index].present = false; }

  static bool is_torch(nb::handle array);
  static bool is_plain(nb::handle array);

  /// Throws if an array that was viewed, and is not PyTorch's, is read-only.
  static void require_writable(nb::handle array, const char* operation, const char* name);

  /// The current stream of the framework of an array on the GPU `device`. `stream_of(array)` is the slow way to it.
  static void* stream(nb::handle array, Device device, nb::handle stream_of);

  /// Memory from that framework, whose allocator orders its reuse on that stream and works inside graph capture.
  /// `bytes_like(array, count)` is the slow way to it.
  void* scratch(nb::handle array, Device device, std::size_t bytes, nb::handle bytes_like);

 private:
  /// `first` is the array on whose stream the call runs.
  void describe(nb::handle given, nb::handle first, const char* operation, const char* name, Array& array);

  Array arrays_[most_arrays];
  std::size_t count_;
  std::shared_ptr<void> quick_scratch_;
  nb::object slow_scratch_;
  std::vector<nb::ndarray<nb::ro>> held_;
  std::forward_list<Layout> layouts_;
};

/// Makes tensors like an earlier output, with the allocator that PyTorch's compiled code calls: in half the usual time.
class OutputRecipe {
 public:
  /// Nothing where that allocator does not serve. `place` is the output's among the call's arrays.
  static std::optional<OutputRecipe> like(const Array& output, std::size_t place);

  std::size_t place() const { return place_; }
  /// Null if it cannot, as when PyTorch's current device is another. The usual way then makes it, or raises.
  nb::object make(void*& data) const;

 private:
  std::size_t place_ = 0;
  int gpu_ = -1;  // For the host.
  nb::handle allocator_;
  nb::object arguments_;
};

}  // namespace anywarp::python
