#pragma once

#include "backends/kokkos/streamed_product.hpp"
#include "backends/kokkos/tiled_product.hpp"
#include "kernels/tiers.hpp"

namespace anywarp {

/// The generic tier's variants of any GEMM. `rows(op)` is how many rows share their weights, and
/// `with_operands(op, function)` calls `function` with the Operands that the products take.
template <class Op, class Rows, class WithOperands>
std::vector<Variant> generic_gemm_variants(Rows rows, WithOperands with_operands) {
  const auto variant_of = [&](const char* name, i64 max_rows, auto launch) {
    Variant variant = generic::make_variant<Op>(name);
    variant.suits = [=](const Op& op, const DeviceInfo& /*device*/) { return rows(op) <= max_rows; };
    variant.launch = [=](const Op& op, const LaunchContext& context) {
      with_operands(op, [&](const auto& operands) { launch(context.stream, operands); });
    };
    return variant;
  };
  return {
      variant_of(
          "generic.stream.bm_1", 1,
          [](const Stream& stream, const auto& operands) { generic::launch_streamed_product<1>(stream, operands); }),
      variant_of(
          "generic.stream.bm_4", 32,
          [](const Stream& stream, const auto& operands) { generic::launch_streamed_product<4>(stream, operands); }),
      variant_of("generic.bm_128.bn_128", Tensor::max_extent,
                 [](const Stream& stream, const auto& operands) { generic::launch_tiled_product(stream, operands); }),
  };
}

}  // namespace anywarp
