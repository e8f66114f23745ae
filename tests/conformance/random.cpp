#include "tests/conformance/random.hpp"

#include <cmath>
#include <vector>

namespace anywarp::conformance {
namespace {

/// SplitMix64's output for one counter.
std::uint64_t scramble(std::uint64_t counter) {
  std::uint64_t bits = (counter + 1) * 0x9e3779b97f4a7c15ULL;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9ULL;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111ebULL;
  return bits ^ bits >> 31;
}

/// 65536 evenly spaced quantiles of the normal distribution, none of them zero. A head has 763 million weights, and a
/// look-up draws them many times faster than a transform would.
const std::vector<float>& quantiles() {
  static const std::vector<float> table = [] {
    std::vector<float> values(1 << 16);
    const std::size_t half = values.size() / 2;
    double x = 0;
    for (std::size_t i = 0; i < half; ++i) {
      const double tail = 1 - (static_cast<double>(i) + 0.5) / static_cast<double>(half);
      for (int step = 0; step < 8; ++step)
        x += (std::erfc(x / M_SQRT2) - tail) * std::exp(x * x / 2) * std::sqrt(M_PI_2);
      values[half + i] = static_cast<float>(x);
      values[half - 1 - i] = -values[half + i];
    }
    return values;
  }();
  return table;
}

}  // namespace

void draw_normal(std::uint64_t seed, i64 first, i64 count, double deviation, double* values) {
  const float* table = quantiles().data();
  const std::uint64_t stream = scramble(seed);
  std::uint64_t bits = scramble(stream + first / 4) >> (first % 4 * 16);
  for (i64 i = 0; i < count; ++i, bits >>= 16) {
    if (((first + i) & 3) == 0) bits = scramble(stream + ((first + i) >> 2));
    values[i] = deviation * table[bits & 0xffff];
  }
}

Array normal_array(DType dtype, const Dims& shape, std::uint64_t seed, double deviation) {
  Array array(dtype, shape);
  parallel_ranges(array.elements(), 1 << 14, [&](i64 begin, i64 end) {
    std::vector<double> values(end - begin);
    draw_normal(seed, begin, end - begin, deviation, values.data());
    array.write(begin, end - begin, values.data());
  });
  return array;
}

i64 Dice::between(i64 low, i64 high) {
  state_ = scramble(state_);
  return low + static_cast<i64>(state_ % static_cast<std::uint64_t>(high - low + 1));
}

Placement random_placement(Dice& dice, const Dims& shape, i64 grain) {
  Placement placement{grain * dice.between(0, 3), shape};
  i64 stride = 1;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    placement.strides[axis] = stride;
    stride = ((stride * shape[axis] + grain - 1) / grain + dice.between(0, 2)) * grain;
  }
  return placement;
}

}  // namespace anywarp::conformance
