#pragma once

// Split-K. Each part's blocks write f32 partial results to the workspace, scaled, and with the bias in the first. A
// second launch totals them in order, so the bits never depend on timing.

#include "kernels/gemm/tile/epilogue.hpp"

namespace anywarp::gemm::tiled {

inline constexpr int most_parts = 16;

/// [parts · batches, M, N in whole runs], in tile order.
inline i64 partial_bytes(const Operands& op, int parts) {
  return parts * op.batches() * op.m() * ceil_div<i64>(op.n(), run_length) * i64{sizeof(Run)};
}

/// `whole` with nothing after its scale and bias, and the workspace for an output.
inline Epilogue partial_epilogue(const Operands& op, Epilogue whole, void* workspace) {
  whole.columns = ceil_div(static_cast<int>(op.n()), run_length) * run_length;
  whole.curve = Curve::of(Activation::none);
  whole.gated = false;
  whole.out_type = DType::f32;
  whole.out = {static_cast<char*>(workspace), 4 * op.m() * whole.columns, 4 * i64{whole.columns}, 4};
  return whole;
}

/// An item is a run of one token. Each family's file has its own instantiation.
template <class Family>
struct Totals {
  Problem p;
  MatrixStack partials;
  int parts;

  AW_SHARED_CODE int runs() const { return ceil_div(p.n, +run_length); }
  AW_SHARED_CODE i64 count() const { return i64{p.scheduler.batches} * p.m() * runs(); }

  template <class Memory>
  AW_DEVICE void apply(i64 item) const {
    p.mark_bad_rows<Memory>(item, count());
    const int first = static_cast<int>(item) % runs() * run_length;
    const int token = static_cast<int>(item) / runs() % p.m();
    const int batch = static_cast<int>(item) / runs() / p.m();
    p.scheduler.for_each_segment<Memory>(batch, token, 1, OneLane{}, [&](const Segment& /*its own*/) {
      Run values = {};
      constexpr int in_flight = 4;
      AW_ROLLED
      for (int from = 0; from < parts; from += in_flight) {
        Chunk terms[2 * in_flight] = {};
        AW_UNROLL
        for (int i = 0; i < 2 * in_flight; ++i) {
          const char* run = partials.at((from + i / 2) * p.scheduler.batches + batch, token, first);
          if (from + i / 2 < parts) terms[i] = Memory::template load<Chunk>(run + i % 2 * 16);
        }
        AW_UNROLL
        for (int i = 0; i < run_length * in_flight; ++i) values[i % run_length] += element<float>(terms[i / 4], i % 4);
      }
      finish_run(p.epilogue, batch, token, first, p.n, values);
    });
  }

 private:
  struct OneLane {
    static constexpr int lanes = 1;
    static AW_SHARED_CODE int lane() { return 0; }
    static AW_SHARED_CODE int least(int value) { return value; }
  };
};

}  // namespace anywarp::gemm::tiled
