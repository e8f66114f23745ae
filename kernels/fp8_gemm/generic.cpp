#include "backends/kokkos/each.hpp"
#include "kernels/fp8_gemm/problem.hpp"
#include "kernels/generic_gemm.hpp"

namespace anywarp {
namespace fp8_gemm {

/// One segment's operands. A run lies in one block of scales, and is scaled as it is widened.
struct GenericSegment {
  static constexpr int stored_together = 1;

  const Problem& p;
  Segment segment;

  template <class Whole>
  AW_SHARED_CODE void load_a(int row, int k, generic::Run& values, Whole whole) const {
    load(p.a.at(segment.batch, row), p.a_is_fnuz, p.a_scale.at(segment.batch, row, block(k)), k, values, whole);
  }
  template <class Whole>
  AW_SHARED_CODE void load_b(int row, int k, generic::Run& values, Whole whole, generic::HeldScale& /*held*/) const {
    load(p.b.at(segment.group, row), p.b_is_fnuz, p.b_scale.at(segment.group, row / scale_block, block(k)), k, values,
         whole);
  }
  AW_SHARED_CODE const char* b_at(int row, int k) const { return p.b.at(segment.group, row) + k; }
  AW_SHARED_CODE void store(int m, int n, const float* sum) const {
    store_as<PlainMemory>(p.out_type, p.out.at(segment.batch, m, n), *sum);
  }

  AW_SHARED_CODE int block(int k) const { return lesser(k, p.k - 1) / scale_block; }

  template <class Whole>
  AW_SHARED_CODE void load(const char* row, bool is_fnuz, const char* scale, int k, generic::Run& values,
                           Whole whole) const {
    if (is_fnuz) {
      generic::load_run<Fp8Fnuz>(row, k, p.k, values, std::false_type{});
    } else {
      generic::load_run<Fp8>(row, k, p.k, values, whole);
    }
    const float factor = PlainMemory::load<float>(scale);
    AW_UNROLL_EVERYWHERE
    for (int i = 0; i < generic::Run::packs; ++i) values.pack[i] *= factor;
  }
};

struct GenericOperands {
  Problem p;

  AW_SHARED_CODE int batches() const { return p.batches; }
  AW_SHARED_CODE int m() const { return p.m; }
  AW_SHARED_CODE int n() const { return p.n; }
  AW_SHARED_CODE int k() const { return p.k; }
  AW_SHARED_CODE bool aligned() const { return p.aligned; }

  template <class Function>
  AW_SHARED_CODE void for_each_segment(int batch, int first, int count, Function function) const {
    p.for_each_segment<PlainMemory>(batch, first, count, generic::OneLane{}, [&](const Segment& segment) {
      function(GenericSegment{p, segment}, segment.first, segment.end);
    });
  }
};

struct BadIndices {
  Problem p;

  AW_SHARED_CODE i64 count() const { return p.index_count(); }
  template <class Memory>
  AW_SHARED_CODE void apply(i64 entry) const {
    p.mark_bad_indices<Memory>(entry, count());
  }
};

}  // namespace fp8_gemm

template <>
std::vector<Variant> generic_variants<fp8_gemm::Operands>() {
  using fp8_gemm::Operands;
  std::vector<Variant> variants = generic_gemm_variants<Operands>(
      [](const Operands& op) { return op.group_rows; },
      [](const Operands& op, auto launch) { launch(fp8_gemm::GenericOperands{fp8_gemm::Problem::of(op)}); });
  for (Variant& variant : variants) {
    variant.launch = [multiply = variant.launch](const Operands& op, const LaunchContext& context) {
      multiply(OpRef{&op}, context);
      generic::launch_each(context.stream, fp8_gemm::BadIndices{fp8_gemm::Problem::of(op)});
    };
  }
  return variants;
}

}  // namespace anywarp
