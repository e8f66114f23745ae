#pragma once

// The generic tier's GEMM: any Problem, as the Kokkos main loops take it. Operands are converted to f32 in runs of 16,
// and a run lies in one group of scales.

#include "backends/kokkos/each.hpp"
#include "backends/kokkos/streamed_product.hpp"
#include "backends/kokkos/tiled_product.hpp"
#include "kernels/gemm/problem.hpp"
#include "kernels/tiers.hpp"

namespace anywarp::gemm {

/// The columns that one thread stores together.
inline constexpr int generic_span = 4;

AW_SHARED_CODE void scale_run(generic::Run& values, float zero, float scale) {
  AW_UNROLL_EVERYWHERE
  for (int i = 0; i < generic::Run::packs; ++i) values.pack[i] = (values.pack[i] - zero) * scale;
}

template <class Whole>
AW_SHARED_CODE void load_fp8_run(const char* row, bool is_fnuz, int k, int length, generic::Run& values, Whole whole) {
  is_fnuz ? generic::load_run<Fp8Fnuz>(row, k, length, values, std::false_type{})
          : generic::load_run<Fp8>(row, k, length, values, whole);
}

/// `X` is the activations' type. `Codes` has `grouped`, and `load(problem, row, k, values, whole)`.
template <class X, class Codes>
struct GenericSegment {
  static constexpr int stored_together = generic_span;

  const Problem& p;
  Segment segment;

  template <class Whole>
  AW_SHARED_CODE void load_a(int row, int k, generic::Run& values, Whole whole) const {
    if constexpr (std::is_same_v<X, Fp8>) {
      load_fp8_run(p.x.at(segment.batch, row), p.x_is_fnuz, k, p.k, values, whole);
      scale_run(values, 0,
                PlainMemory::load<float>(p.x_scale.at(segment.batch, row, lesser(k, p.k - 1) / scale_block)));
    } else {
      generic::load_run<X>(p.x.at(segment.batch, row), k, p.k, values, whole);
    }
  }

  template <class Whole>
  AW_SHARED_CODE void load_b(int column, int k, generic::Run& values, Whole whole, generic::HeldScale& held) const {
    Codes::load(p, b_at(column, 0), k, values, whole);
    if constexpr (Codes::grouped) {
      const int group = (Whole::value ? k : lesser(k, p.k - 1)) >> p.w.group_shift;
      if (generic::on_gpu || __builtin_expect(group != held.group, 0) != 0) {
        const GroupScale own = p.w.group_of<PlainMemory>(segment.matrix, row_of(column), group);
        held = {group, own.scale, static_cast<float>(own.zero)};
      }
      scale_run(values, held.zero, held.scale);
      // An infinite weight past K, times x's zero, would be NaN.
      for (int i = Whole::value ? generic::Run::length : greater(p.k - k, 0); i < generic::Run::length; ++i)
        values[i] = 0;
    }
  }

  AW_SHARED_CODE const char* b_at(int column, int k) const {
    return p.w.data.at(segment.matrix, row_of(column)) + i64{k} * bits_of(p.w.format) / 8;
  }

  AW_SHARED_CODE void store(int m, int first, const float* sums) const {
    const Epilogue& e = p.epilogue;
    u32 maximum = 0;
    float gate = 0;
    AW_UNROLL
    for (int i = 0; i < generic_span; ++i) {
      if (first + i >= p.n) continue;
      const float value = e.affine<PlainMemory>(segment.matrix, row_of(first + i))(sums[i]);
      if (e.keeps_maxima()) {
        maximum = greater(maximum, rank_of(value));
      } else if (!e.gated) {
        store_as<PlainMemory>(e.out_type, e.out.at(segment.batch, m, first + i), e.curve(value));
      } else if (i % 2 == 0) {
        gate = e.curve(value);
      } else {
        store_as<PlainMemory>(e.out_type, e.out.at(segment.batch, m, (first + i) / 2), gate * value);
      }
    }
    if (e.keeps_maxima()) *e.maximum(m, first / generic_span) = maximum;
  }

 private:
  /// Gated weights are taken in pairs, each gate before its partner, so that one thread has both accumulators.
  AW_SHARED_CODE int row_of(int column) const {
    return p.epilogue.gated ? column % 2 * p.epilogue.columns + column / 2 : column;
  }
};

/// Weights that are plain elements.
template <class T>
struct PlainCodes {
  static constexpr bool grouped = false;

  template <class Whole>
  static AW_SHARED_CODE void load(const Problem& p, const char* row, int k, generic::Run& values, Whole whole) {
    generic::load_run<T>(row, k, p.k, values, whole);
  }
};

struct Fp8Codes {
  static constexpr bool grouped = true;

  template <class Whole>
  static AW_SHARED_CODE void load(const Problem& p, const char* row, int k, generic::Run& values, Whole whole) {
    load_fp8_run(row, p.w.is_fnuz, k, p.k, values, whole);
  }
};

template <class X, class Codes>
struct GenericOperands {
  Problem p;

  AW_SHARED_CODE int batches() const { return p.scheduler.batches; }
  AW_SHARED_CODE int m() const { return p.m(); }
  AW_SHARED_CODE int n() const { return p.n; }
  AW_SHARED_CODE int k() const { return p.k; }
  AW_SHARED_CODE bool aligned() const { return p.aligned; }

  template <class Function>
  AW_SHARED_CODE void for_each_segment(int batch, int first, int count, Function function) const {
    const Scheduler& rows = p.scheduler;
    const int end = first + lesser(count, rows.live_rows<PlainMemory>(batch) - first);
    while (true) {
      const Segment segment = rows.row_map == RowMap::ragged
                                  ? rows.next_ragged<PlainMemory>(first, end)
                                  : rows.next_segment<PlainMemory>(batch, first, end, OneLane{});
      if (segment.first >= segment.end) return;
      function(GenericSegment<X, Codes>{p, segment}, segment.first, segment.end);
      first = segment.end;
    }
  }
};

struct BadRows {
  Problem p;

  AW_SHARED_CODE i64 count() const { return p.scheduler.index_count(); }
  template <class Memory>
  AW_SHARED_CODE void apply(i64 entry) const {
    p.mark_bad_rows<Memory>(entry, count());
  }
};

/// `with_types(op, function)` calls `function` with values of the X and the Codes that take `op`.
template <class Family, class WithTypes>
std::vector<Variant> generic_shell_variants(WithTypes with_types) {
  const auto variant_of = [&](const char* name, i64 max_rows, auto launch) {
    Variant variant = generic::make_variant<Family*>(name);
    variant.suits = [=](const Operands& op, const DeviceInfo& /*device*/) { return op.group_rows() <= max_rows; };
    variant.launch = [=](const Operands& op, const LaunchContext& context) {
      const Problem p = Problem::of(op);
      with_types(op,
                 [&](auto x, auto codes) { launch(context.stream, GenericOperands<decltype(x), decltype(codes)>{p}); });
      if constexpr (std::is_same_v<Family, BlockFp8>) generic::launch_each(context.stream, BadRows{p});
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

}  // namespace anywarp::gemm
