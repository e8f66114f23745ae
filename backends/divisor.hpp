#pragma once

#include "backends/numeric.hpp"

namespace anywarp {

/// A count that kernels divide by. A GPU has no such instruction, so the host finds a multiplier that does the same
/// for any dividend that is not negative.
class Divisor {
 public:
  Divisor() = default;
  Divisor(int value) : value_(value) {  // NOLINT(google-explicit-constructor): it stands in for an int.
    while (i64{1} << (shift_ - 31) < value) ++shift_;
    if (value > 0) multiplier_ = static_cast<u32>(ceil_div<i64>(i64{1} << shift_, value));
  }

  AW_SHARED_CODE operator int() const { return value_; }  // NOLINT(google-explicit-constructor)

  friend AW_SHARED_CODE int operator/(int dividend, const Divisor& divisor) {
    return static_cast<int>(std::uint64_t{static_cast<u32>(dividend)} * divisor.multiplier_ >> divisor.shift_);
  }
  friend AW_SHARED_CODE int operator%(int dividend, const Divisor& divisor) {
    return dividend - dividend / divisor * divisor.value_;
  }
  friend AW_SHARED_CODE int ceil_div(int dividend, const Divisor& divisor) {
    return (dividend + divisor.value_ - 1) / divisor;
  }

 private:
  int value_ = 0;
  int shift_ = 31;
  u32 multiplier_ = 0;
};

}  // namespace anywarp
