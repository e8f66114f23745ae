#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <anywarp/tensor.hpp>
#include <memory>
#include <string>
#include <vector>

namespace anywarp::python {

namespace nb = nanobind;

/// As Python's `str` gives it.
std::string text_of(nb::handle value);

/// A contiguous tensor of the type and on the device of `like`, in `shape` or else in its own. It comes from the
/// allocator that PyTorch's compiled code calls, in half the usual time. None where that does not serve.
nb::object quick_empty(nb::handle like, nb::handle shape);

/// The same for the product of matrices x · wᵀ, since asking for their shapes from Python takes as long again.
nb::object quick_product(nb::handle x, nb::handle w);

/// Views of Python's arrays, which stay valid while this lives. Nothing is copied or converted.
class Views {
 public:
  /// None gives an absent tensor. Throws, in these names, for anything that is not a usable array.
  Tensor of(nb::handle array, const char* operation, const char* name);

  /// Throws if an array that was viewed is read-only.
  static void require_writable(nb::handle array, const char* operation, const char* name);

  /// The current stream of the framework of an array on the GPU `device`. `stream_of(array)` is the slow way to it.
  static void* stream(nb::handle array, Device device, nb::handle stream_of);

  /// Memory from that framework, whose allocator orders its reuse on that stream and works inside graph capture.
  /// `bytes_like(array, count)` is the slow way to it.
  void* scratch(nb::handle array, Device device, std::size_t bytes, nb::handle bytes_like);

 private:
  std::shared_ptr<void> quick_scratch_;
  nb::object slow_scratch_;
  std::vector<nb::ndarray<nb::ro>> held_;
};

}  // namespace anywarp::python
