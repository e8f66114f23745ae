#include "backends/cuda/sm90/tensor_map.hpp"

#include "core/arguments.hpp"

namespace anywarp::sm90 {
namespace {

/// In bytes. An axis of one element may have any stride, so it is given one that the copy engine accepts.
std::int64_t pitch(const Tensor& stack, int axis) {
  const int size = size_of(stack.dtype());
  return stack.shape(axis) > 1 ? stack.stride(axis) * size : (stack.shape(2) * size + 15) / 16 * 16;
}

}  // namespace

bool can_map(const Tensor& matrices) {
  const Tensor stack = with_groups(matrices);
  const auto ascends = [&](int axis) {
    return pitch(stack, axis) >= stack.shape(2) * size_of(stack.dtype()) && pitch(stack, axis) < std::int64_t{1} << 40;
  };
  return stack.elements() > 0 && rows_aligned(stack, 16) && ascends(0) && ascends(1);
}

TensorMap map_matrices(const Tensor& matrices, int box_rows, int box_bytes) {
  const Tensor stack = with_groups(matrices);
  const auto wide = [](std::int64_t value) { return static_cast<std::uint64_t>(value); };
  return encode_map({stack.data(),
                     3,
                     {wide(stack.shape(2)), wide(stack.shape(1)), wide(stack.shape(0)), 1},
                     {wide(pitch(stack, 1)), wide(pitch(stack, 0))},
                     size_of(stack.dtype()),
                     box_rows,
                     box_bytes,
                     can_swizzle(box_bytes)});
}

}  // namespace anywarp::sm90
