#pragma once

// The GEMM for tokens that share no weights (GEMV), whose time is mostly latency: which of its two kernels takes what.

#include "kernels/gemm/tile/gemv.hpp"
#if defined(ANYWARP_OVERLAPS_LAUNCHES)
#include "kernels/gemm/tile/pipelined_gemv.hpp"
#endif

namespace anywarp::gemm::tiled {

#if defined(ANYWARP_OVERLAPS_LAUNCHES)
inline bool is_pipelined(const Operands& op, i64 terms = 1) {
  return PipelinedGemv<F16, Format::half, AnyRoute>::takes(op, terms);
}
#else
inline bool is_pipelined(const Operands& /*op*/, i64 /*terms*/ = 1) { return false; }
#endif

/// Null if either takes them.
inline const char* gemv_declines(const Operands& op, i64 terms = 1) {
  const bool fits = terms * ceil_div<i64>(op.k(), 512) <= gemv_vector_bytes / 1024 || is_pipelined(op, terms);
  return fits ? direct_loads_decline(op) : "a token's vectors must fit 40 KiB";
}

inline std::size_t gemv_shared_bytes([[maybe_unused]] const Operands& op, [[maybe_unused]] i64 terms = 1) {
#if defined(ANYWARP_OVERLAPS_LAUNCHES)
  if (is_pipelined(op, terms)) return PipelinedGemv<F16, Format::half, AnyRoute>::shared_bytes;
#endif
  return Gemv<F16, 4, AnyRoute>::shared_bytes;
}

template <bool takes_halves, bool takes_codes, class Route>
void launch_gemv(const LaunchContext& context, const Operands& op, const Route& route) {
  with_half_type(op.x.dtype(), [&](auto half) {
    using T = decltype(half);
#if defined(ANYWARP_OVERLAPS_LAUNCHES)
    if (is_pipelined(op, route.terms)) {
      if constexpr (takes_halves) {
        if (op.format == Format::half) PipelinedGemv<T, Format::half, Route>::launch(context, op, route);
      }
      if constexpr (takes_codes) {
        if (op.format == Format::fp8) PipelinedGemv<T, Format::fp8, Route>::launch(context, op, route);
        if (op.format == Format::int8) PipelinedGemv<T, Format::int8, Route>::launch(context, op, route);
        if (op.format == Format::int4) PipelinedGemv<T, Format::int4, Route>::launch(context, op, route);
      }
      return;
    }
#endif
    if constexpr (takes_halves) {
      if (op.format == Format::half) Gemv<T, 16, Route>::launch(context, op, route);
    }
    if constexpr (takes_codes) {
      if (bits_of(op.format) == 8) Gemv<T, 8, Route>::launch(context, op, route);
      if (bits_of(op.format) == 4) Gemv<T, 4, Route>::launch(context, op, route);
    }
  });
}

}  // namespace anywarp::gemm::tiled
