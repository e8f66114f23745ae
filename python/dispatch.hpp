#pragma once

// What PyTorch's dispatcher does around its own operators, and a call that reads the tensors' memory would skip.

#include <nanobind/nanobind.h>

#include <cstdint>

namespace anywarp::python {

namespace nb = nanobind;

/// How a call must reach the library. anywarp/_dispatch.py takes all but the direct ones.
enum class Route : std::uint8_t {
  direct,
  checked,     // Autograd or a torch.func transform may follow it, or a tensor is a negated view.
  dispatched,  // A tracer, a dispatch mode or a tensor subclass must see it as an operator.
};

Route route_of(const nb::tuple& arrays);

/// Tells autograd that these PyTorch tensors are written.
void bump_versions(const nb::handle* tensors, std::size_t count);

}  // namespace anywarp::python
