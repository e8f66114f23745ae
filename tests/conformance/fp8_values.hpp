#pragma once

// The references' fp8, from the formats' definitions. Eigen has none.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <limits>

namespace anywarp::conformance {

template <bool fnuz>
struct ReferenceFp8 {
  static constexpr int smallest_exponent = fnuz ? -7 : -6;
  static constexpr double largest = fnuz ? 240 : 448;

  std::uint8_t bits = 0;

  ReferenceFp8() = default;
  static ReferenceFp8 of(int code) {
    ReferenceFp8 made;
    made.bits = static_cast<std::uint8_t>(code);
    return made;
  }
  /// Rounds to even, and saturates.
  explicit ReferenceFp8(double value) {
    const double magnitude = std::min(std::abs(value), largest);
    const int exponent = magnitude > 0 ? std::max(std::ilogb(magnitude), smallest_exponent) : smallest_exponent;
    const double code = 8 * (exponent - smallest_exponent) + std::rint(magnitude * (1 << (10 - exponent)) / 128);
    if (std::isnan(value)) {
      bits = fnuz ? 0x80 : 0x7f;
    } else {
      bits =
          static_cast<std::uint8_t>(static_cast<int>(code) + (std::signbit(value) && !(fnuz && code == 0) ? 0x80 : 0));
    }
  }

  explicit operator double() const {
    static const std::array<double, 256> values = [] {
      std::array<double, 256> all{};
      for (int code = 0; code < 128; ++code) {
        all[code] = code < 8 ? std::ldexp(code, smallest_exponent - 3)
                             : std::ldexp(8 + code % 8, smallest_exponent + code / 8 - 4);
        all[code + 128] = -all[code];
      }
      all[fnuz ? 0x80 : 0x7f] = all[fnuz ? 0x80 : 0xff] = NAN;
      return all;
    }();
    return values[bits];
  }
};

}  // namespace anywarp::conformance

template <bool fnuz>
struct std::numeric_limits<anywarp::conformance::ReferenceFp8<fnuz>> {  // NOLINT(bugprone-std-namespace-modification)
  using Type = anywarp::conformance::ReferenceFp8<fnuz>;
  static constexpr bool is_integer = false;
  static constexpr int digits = 4;

  static double min() { return std::ldexp(1.0, Type::smallest_exponent); }
  static double max() { return Type::largest; }
};
