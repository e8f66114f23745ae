#include <fmt/ranges.h>

#include <anywarp/fp8_to_fnuz.hpp>

#include "core/fail.hpp"
#include "tests/conformance/ops/fp8_blocks.hpp"
#include "tests/conformance/random.hpp"

namespace anywarp::conformance {
namespace {

/// Every byte value, if there is room for them.
Case sized(const Dims& shape, i64 grain) {
  const auto make = [=] {
    const Array b(DType::fp8, shape);
    for (i64 i = 0; i < b.elements(); ++i) b.data()[i] = static_cast<unsigned char>(i * 37);
    Dims scales = shape;
    for (const int axis : {shape.rank() - 2, shape.rank() - 1}) scales[axis] = blocks_of(shape[axis]);
    const Array b_scale = normal_array(DType::f32, scales, 1, 1);
    Dice dice(grain);
    Problem made;
    made.operands = {Operand::input("b", b, random_placement(dice, shape, grain)),
                     Operand::input("b_scale", b_scale, Placement::by_column(scales)),
                     Operand::output("q", DType::fp8_fnuz, shape, random_placement(dice, shape, grain)),
                     Operand::output("scale", DType::f32, scales)};
    made.reference = [=] {
      Expectations expected{{"q", exactly(b)}, {"scale", exactly(b_scale)}};
      for (double& value : expected["q"].value) value /= 2;
      for (double& value : expected["scale"].value) value *= 2;
      return expected;
    };
    return made;
  };
  return {fmt::format("fnuz.{}.aligned_to_{}", fmt::join(shape, "x"), grain), &Fp8ToFnuz::operation(), make};
}

}  // namespace

Family fp8_to_fnuz_family() {
  return {{sized({130, 1300}, 16), sized({2, 129, 131}, 1), sized({1, 1}, 1), sized({0, 16}, 16)}};
}

}  // namespace anywarp::conformance
