#pragma once

#include "backends/tile/global.hpp"
#include "kernels/gated_delta/problem.hpp"

namespace anywarp::gated_delta {

/// One of the gates' inputs, with its strides in bytes. It takes fewer instructions than a GateMatrix.
struct GateInput {
  const char* data;
  i64 token_pitch, head_pitch;
  bool is_f32;

  static GateInput of(const Tensor& own) {
    const int size = size_of(own.dtype());
    return {static_cast<const char*>(own.data()), own.rank() == 2 ? own.stride(0) * size : 0,
            own.stride(own.rank() - 1) * size, size == 4};
  }

  AW_DEVICE const char* at(int token, int head) const { return data + token * token_pitch + head * head_pitch; }
  AW_DEVICE u32 load(int token, int head) const {
    const char* own = simt::pinned(at(token, head));
    return is_f32 ? simt::load_global<u32>(own) : simt::load_global<u16>(own);
  }
};

}  // namespace anywarp::gated_delta
