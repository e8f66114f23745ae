// The kernels' own conversions against the references', which are Eigen's.

#include "backends/numeric.hpp"

#include <doctest/doctest.h>

#include <cmath>
#include <cstring>

#include "backends/divisor.hpp"
#include "tests/conformance/array.hpp"

namespace anywarp {
namespace {

/// Every value, the midpoint between it and the next, and the floats on either side of that.
template <class T>
void check_conversions(DType dtype) {
  const conformance::Array reference(dtype, {1});
  const auto value_of = [&](u32 bits) {
    const auto stored = static_cast<u16>(bits);
    std::memcpy(reference.data(), &stored, 2);
    return static_cast<float>(reference.get(0));
  };
  const auto same = [](float a, float b) {
    return bit_cast<u32>(a) == bit_cast<u32>(b) || (std::isnan(a) && std::isnan(b));
  };
  int wrong = 0;
  for (u32 bits = 0; bits < 65536; ++bits) {
    const float value = value_of(bits);
    wrong += same(to_float(T{static_cast<u16>(bits)}), value) ? 0 : 1;
    const float step = std::isinf(value_of(bits + 1)) ? value - value_of(bits - 1) : value_of(bits + 1) - value;
    const float middle = value + step / 2;
    for (const float probe : {value, middle, std::nextafter(middle, 0.0F), std::nextafter(middle, 2 * middle)}) {
      reference.set(0, probe);
      wrong += same(to_float(narrow<T>(probe)), static_cast<float>(reference.get(0))) ? 0 : 1;
    }
  }
  CHECK(wrong == 0);
}

}  // namespace

TEST_SUITE("unit") {
  TEST_CASE("f16 widens exactly and narrows to even") { check_conversions<F16>(DType::f16); }
  TEST_CASE("bf16 widens exactly and narrows to even") { check_conversions<BF16>(DType::bf16); }

  TEST_CASE("a Divisor divides as an int does") {
    for (const int value : {1, 2, 3, 7, 16, 641, 65537, (1 << 30) + 1, INT32_MAX - 1, INT32_MAX}) {
      // A multiplier that is slightly off fails first beside the largest multiples.
      const int top = INT32_MAX / value * value;
      for (const int dividend : {0, 1, value - 1, value, top / 3, top - 1, top, INT32_MAX}) {
        CHECK(dividend / Divisor(value) == dividend / value);
        CHECK(dividend % Divisor(value) == dividend % value);
      }
    }
  }
}

}  // namespace anywarp
