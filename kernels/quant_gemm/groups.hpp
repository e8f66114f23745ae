#pragma once

// quant_gemm with 4-bit or group-scaled weights, as the kernels of every tier see it.

#include "kernels/quant_gemm/problem.hpp"

namespace anywarp::quant_gemm {

struct alignas(8) GroupScale {
  float scale;
  int zero;
};

struct GroupedProblem : Problem {
  MatrixStack scales, zeros;
  int group_shift;  // From k to its group. One scale a row is one group of any length.
  bool nibbles;

  static GroupedProblem of(const QuantGemm& op) {
    const auto matrix = [](const Tensor& own) {
      if (own.rank() != 1) return own.present() ? MatrixStack::of(own) : MatrixStack{};
      return MatrixStack{static_cast<char*>(own.data()), 0, own.stride(0) * size_of(own.dtype()), 0};
    };
    return {Problem::of(op), matrix(op.scale), matrix(op.zero), op.group_size > 0 ? __builtin_ctz(op.group_size) : 31,
            op.w.dtype() == DType::u8};
  }

  template <class Memory>
  AW_SHARED_CODE GroupScale group(int row, int index) const {
    const FloatVector own{scales.at(0, row, index), 0, scale.dtype};
    const int zero = zeros.data != nullptr ? Memory::template load<u8>(zeros.at(0, row, index)) : nibbles ? 8 : 0;
    return {own.at<Memory>(0), lesser(zero, 128)};
  }
};

}  // namespace anywarp::quant_gemm
