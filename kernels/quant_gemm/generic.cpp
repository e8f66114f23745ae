#include "kernels/generic_gemm.hpp"
#include "kernels/quant_gemm/problem.hpp"

namespace anywarp {
namespace quant_gemm {

template <class T>
struct GenericOperands {
  static constexpr int stored_together = 1;

  Problem p;

  AW_SHARED_CODE int batches() const { return 1; }
  AW_SHARED_CODE int m() const { return p.m(); }
  AW_SHARED_CODE int n() const { return p.n(); }
  AW_SHARED_CODE int k() const { return p.k; }
  AW_SHARED_CODE bool aligned() const { return p.aligned; }

  template <class Function>
  AW_SHARED_CODE void for_each_segment(int /*batch*/, int first, int count, Function function) const {
    function(*this, first, first + lesser(count, m() - first));
  }

  template <class Whole>
  AW_SHARED_CODE void load_a(int row, int k, generic::Run& values, Whole whole) const {
    generic::load_run<T>(p.x.row(row), k, p.k, values, whole);
  }
  template <class Whole>
  AW_SHARED_CODE void load_b(int row, int k, generic::Run& values, Whole whole) const {
    generic::load_run<std::int8_t>(p.w.row(row), k, p.k, values, whole);
  }
  AW_SHARED_CODE void store(int m, int n, const float* sum) const {
    p.out.store<T, PlainMemory>(m, n, p.affine<PlainMemory>(n)(*sum));
  }
};

}  // namespace quant_gemm

template <>
std::vector<Variant> generic_variants<QuantGemm>() {
  const auto with_operands = [](const QuantGemm& op, auto launch) {
    with_half_type(op.x.dtype(), [&](auto half) {
      launch(quant_gemm::GenericOperands<decltype(half)>{quant_gemm::Problem::of(op)});
    });
  };
  return generic_gemm_variants<QuantGemm>([](const QuantGemm& op) { return op.x.shape(0); }, with_operands);
}

}  // namespace anywarp
