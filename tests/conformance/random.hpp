#pragma once

// Seeded values that are the same on every machine, and can be drawn in any order and on any thread.

#include <initializer_list>

#include "tests/conformance/case.hpp"

namespace anywarp::conformance {

/// Elements [first, first + count) of the stream of normal values that `seed` names.
void draw_normal(std::uint64_t seed, i64 first, i64 count, double deviation, double* values);

Array normal_array(DType dtype, const Dims& shape, std::uint64_t seed, double deviation);

/// Choices for random cases.
class Dice {
 public:
  explicit Dice(std::uint64_t seed) : state_(seed) {}

  /// Both ends included.
  i64 between(i64 low, i64 high);
  bool flip() { return between(0, 1) == 1; }
  template <class T>
  T pick(std::initializer_list<T> options) {
    return options.begin()[between(0, static_cast<i64>(options.size()) - 1)];
  }

 private:
  std::uint64_t state_;
};

/// Padded rows and matrices, all of which start on multiples of `grain` elements.
Placement random_placement(Dice& dice, const Dims& shape, i64 grain);

}  // namespace anywarp::conformance
