#pragma once

#include "tests/conformance/case.hpp"
#include "tests/conformance/slow_writer.hpp"

namespace anywarp::conformance {

/// A tensor on a device, with poison before it, after it and in the gaps between its rows. A stray write breaks the
/// poison; a stray read brings NaN into the result, and in the emulator is a fault.
class GuardedTensor {
 public:
  /// As a half or a float, NaN.
  static constexpr unsigned char nan_poison = 0xff;

  GuardedTensor(const Operand& operand, Device device);

  const Tensor& tensor() const { return tensor_; }

  /// Poisons the elements too if `values` is absent.
  void fill(const Array& values, unsigned char poison);
  /// Moves the elements aside and leaves other bytes in their place, until the copy that is returned has been made.
  LateCopy withhold();
  Array read() const;
  /// Empty if the poison is whole.
  std::string broken_guard() const;

 private:
  /// Calls `function(offset among dense bytes, offset in the buffer, bytes)` for each contiguous run.
  template <class Function>
  void for_each_run(Function function) const;
  std::vector<unsigned char> download() const;

  Buffer buffer_;
  Buffer withheld_;
  Tensor tensor_;
  i64 first_ = 0, span_ = 0;  // The bytes from the lowest element to the highest.
  i64 origin_ = 0;            // The byte offset of element 0.
  bool dense_ = true;
  unsigned char poison_ = nan_poison;
};

}  // namespace anywarp::conformance
