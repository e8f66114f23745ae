#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <anywarp/tensor.hpp>
#include <string>
#include <vector>

namespace anywarp::python {

namespace nb = nanobind;

/// As Python's `str` gives it.
std::string text_of(nb::handle value);

/// Views of Python's arrays, which stay valid while this lives. Nothing is copied or converted.
class Views {
 public:
  /// None gives an absent tensor. Throws, in these names, for anything that is not a usable array.
  Tensor of(nb::handle array, const char* operation, const char* name);

  /// Throws if an array that was viewed is read-only.
  static void require_writable(nb::handle array, const char* operation, const char* name);

 private:
  std::vector<nb::ndarray<nb::ro>> held_;
};

}  // namespace anywarp::python
