#include "kernels/generic_gemm.hpp"
#include "kernels/linear/problem.hpp"

namespace anywarp {
namespace linear {

/// Gated weights are taken in pairs, each gate before its partner, so that one thread has both sums.
template <class T>
struct GenericOperands {
  static constexpr int stored_together = 2;

  Problem p;

  AW_SHARED_CODE int batches() const { return 1; }
  AW_SHARED_CODE int m() const { return p.m(); }
  AW_SHARED_CODE int n() const { return p.w.live; }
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
  AW_SHARED_CODE void load_b(int row, int k, generic::Run& values, Whole whole, generic::HeldScale& /*held*/) const {
    generic::load_run<T>(b_at(row, 0), k, p.k, values, whole);
  }
  AW_SHARED_CODE const char* b_at(int row, int k) const {
    return p.w.row(p.gated ? row % 2 * p.n + row / 2 : row) + k * sizeof(T);
  }

  AW_SHARED_CODE void store(int m, int n, const float* sums) const {
    const float first = p.curve(sums[0] + p.bias.at<PlainMemory>(n));
    p.out.store<T, PlainMemory>(m, p.gated ? n / 2 : n, p.gated ? first * sums[1] : first);
    if (!p.gated && n + 1 < p.n)
      p.out.store<T, PlainMemory>(m, n + 1, p.curve(sums[1] + p.bias.at<PlainMemory>(n + 1)));
  }
};

}  // namespace linear

template <>
std::vector<Variant> generic_variants<linear::Operands>() {
  using linear::Operands;
  const auto with_operands = [](const Operands& op, auto launch) {
    with_half_type(op.x.dtype(),
                   [&](auto half) { launch(linear::GenericOperands<decltype(half)>{linear::Problem::of(op)}); });
  };
  return generic_gemm_variants<Operands>([](const Operands& op) { return op.x.shape(0); }, with_operands);
}

}  // namespace anywarp
