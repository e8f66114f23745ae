#pragma once

#include <anywarp/buffer.hpp>
#include <anywarp/tensor.hpp>
#include <vector>

namespace anywarp {

/// Hands out tensors that do not overlap.
struct Tensors {
  std::vector<Buffer> buffers;

  Tensor make(DType dtype, const Dims& shape) {
    const Tensor like(nullptr, dtype, shape, default_device());
    return {buffers.emplace_back(like.device(), like.elements() * size_of(dtype)).data(), dtype, shape, like.device()};
  }

  Tensor indices(const std::vector<int>& values) { return indices(values, {static_cast<std::int64_t>(values.size())}); }

  Tensor indices(const std::vector<int>& values, const Dims& shape) {
    const Tensor made = make(DType::i32, shape);
    buffers.back().upload(values.data(), 4 * values.size());
    return made;
  }
};

/// `op` with one field changed.
template <class Op, class Field, class Value>
Op with(Op op, Field Op::*field, const Value& value) {
  op.*field = value;
  return op;
}

}  // namespace anywarp
