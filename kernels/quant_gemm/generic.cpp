#include "kernels/generic_gemm.hpp"
#include "kernels/quant_gemm/groups.hpp"

namespace anywarp {
namespace quant_gemm {

/// Grouped weights are scaled as they are widened: a run lies in one group.
template <class T, bool grouped>
struct GenericOperands {
  static constexpr int stored_together = 1;

  GroupedProblem p;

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
    if (grouped && p.nibbles) {
      const auto* bytes = reinterpret_cast<const u8*>(p.w.row(row)) + k / 2;
      AW_VECTORISE
      for (int i = 0; i < generic::Run::length; i += 2) {
        const int pair = Whole::value || k + i < p.k ? bytes[i / 2] : 0;
        values[i] = static_cast<float>(pair & 15);
        values[i + 1] = static_cast<float>(pair >> 4);
      }
    } else {
      generic::load_run<std::int8_t>(p.w.row(row), k, p.k, values, whole);
    }
    if constexpr (grouped) {
      const GroupScale group = p.group<PlainMemory>(row, lesser(k, p.k - 1) >> p.group_shift);
      AW_UNROLL_EVERYWHERE
      for (int i = 0; i < generic::Run::packs; ++i)
        values.pack[i] = (values.pack[i] - static_cast<float>(group.zero)) * group.scale;
    }
  }
  AW_SHARED_CODE void store(int m, int n, const float* sum) const {
    p.out.store<T, PlainMemory>(m, n, grouped ? *sum + p.bias.at<PlainMemory>(n) : p.affine<PlainMemory>(n)(*sum));
  }
};

}  // namespace quant_gemm

template <>
std::vector<Variant> generic_variants<QuantGemm>() {
  const auto with_operands = [](const QuantGemm& op, auto launch) {
    with_half_type(op.x.dtype(), [&](auto half) {
      const auto p = quant_gemm::GroupedProblem::of(op);
      quant_gemm::is_grouped(op) ? launch(quant_gemm::GenericOperands<decltype(half), true>{p})
                                 : launch(quant_gemm::GenericOperands<decltype(half), false>{p});
    });
  };
  return generic_gemm_variants<QuantGemm>([](const QuantGemm& op) { return op.x.shape(0); }, with_operands);
}

}  // namespace anywarp
