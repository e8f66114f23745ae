#include "backends/kokkos/streamed_product.hpp"
#include "backends/kokkos/tiled_product.hpp"
#include "kernels/quant_gemm/problem.hpp"
#include "kernels/tiers.hpp"

namespace anywarp {
namespace quant_gemm {

template <class T>
struct GenericOperands {
  Problem p;

  AW_SHARED_CODE int m() const { return p.m(); }
  AW_SHARED_CODE int n() const { return p.n(); }
  AW_SHARED_CODE int k() const { return p.k; }
  AW_SHARED_CODE bool aligned() const { return p.aligned; }

  template <class Whole>
  AW_SHARED_CODE void load_a(int row, int k, generic::Run& values, Whole whole) const {
    generic::load_run<T>(p.x.row(row), k, p.k, values, whole);
  }
  template <class Whole>
  AW_SHARED_CODE void load_b(int row, int k, generic::Run& values, Whole whole) const {
    generic::load_run<std::int8_t>(p.w.row(row), k, p.k, values, whole);
  }
  AW_SHARED_CODE void store(int m, int n, float sum) const {
    p.out.store<T, PlainMemory>(m, n, p.affine<PlainMemory>(n)(sum));
  }
};

/// `launch(stream, operands)` is a variant that is the default up to `max_m` tokens.
template <class Launch>
Variant generic_variant(const char* name, i64 max_m, Launch launch) {
  Variant variant = generic::make_variant<QuantGemm>(name);
  variant.suits = [max_m](const QuantGemm& op, const DeviceInfo& /*device*/) { return op.x.shape(0) <= max_m; };
  variant.launch = [launch](const QuantGemm& op, const LaunchContext& context) {
    with_half_type(op.x.dtype(),
                   [&](auto half) { launch(context.stream, GenericOperands<decltype(half)>{Problem::of(op)}); });
  };
  return variant;
}

}  // namespace quant_gemm

template <>
std::vector<Variant> generic_variants<QuantGemm>() {
  using quant_gemm::generic_variant;
  return {
      generic_variant("generic.stream.bm_1", 1,
                      [](const Stream& stream, auto operands) { generic::launch_streamed_product<1>(stream, operands); }),
      generic_variant("generic.stream.bm_4", 32,
                      [](const Stream& stream, auto operands) { generic::launch_streamed_product<4>(stream, operands); }),
      generic_variant("generic.bm_128.bn_128", Tensor::max_extent,
                      [](const Stream& stream, auto operands) { generic::launch_tiled_product(stream, operands); }),
  };
}

}  // namespace anywarp
