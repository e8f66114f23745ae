#pragma once

// The GEMV as a variant of `linear` and `quant_gemm`.

#include "kernels/gemm/tile/gemvs.hpp"

namespace anywarp::gemm::tiled {

/// A unit is a token.
struct DenseRoute {
  static constexpr int terms = 1;
  static constexpr bool is_followed_early = false;

  Divisor units;
  bool is_early;

  static AW_DEVICE void name_inputs(int /*unit*/) {}
  static AW_DEVICE int first_row(int unit) { return unit; }
  static AW_DEVICE GemvTerm term(int /*unit*/, int /*index*/) { return {0, 1}; }

  template <class T>
  static AW_DEVICE void store(const Problem& p, int unit, int column, FloatPair sums) {
    const Epilogue& e = p.epilogue;
    const auto put = [&](int own, float value) {
      e.out_type == DType::f32 ? simt::store_global(e.out.at(0, unit, own), value)
                               : simt::store_global(e.out.at(0, unit, own), narrow<T>(value));
    };
    put(column, e.curve(sums.first) * (e.gated ? sums.second : 1));
    if (!e.gated && column + 1 < e.columns) put(column + 1, e.curve(sums.second));
  }
};

template <bool takes_halves>
Variant dense_gemv_variant() {
  Variant variant;
  variant.name = "tile.gemv";
  variant.shared_bytes = Gemv < F16, takes_halves ? 16 : 4, DenseRoute > ::shared_bytes;
  variant.shared_bytes_for = [](const Operands& op) { return gemv_shared_bytes(op); };
  variant.declines = [](const Operands& op) {
    if (op.perm.present() || op.m() > 8) return "it takes up to 8 tokens, and no perm";
    return gemv_declines(op);
  };
  variant.suits = [](const Operands& op, const DeviceInfo& device) {
    if (!platform.overlaps_launches || !op.constant_weights || op.m() != 1) return false;
    // The other kernel gains only by starting before its tokens are ready, on a layer that the L2 can hold meanwhile.
    return is_pipelined(op) || (bits_of(op.format) > 4 && matrix_bytes(op) <= static_cast<i64>(device.cache_bytes / 4));
  };
  variant.launch = [](const Operands& op, const LaunchContext& context) {
    if (op.m() > 0 && op.n() > 0)
      launch_gemv<takes_halves, !takes_halves>(context, op, DenseRoute{static_cast<int>(op.m()), op.constant_weights});
  };
  return variant;
}

}  // namespace anywarp::gemm::tiled
