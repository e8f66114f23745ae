#pragma once

#include <stdexcept>

namespace anywarp {

/// The only exception that the library throws. Its message names the operation and the argument,
/// what was given and what was expected.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace anywarp
