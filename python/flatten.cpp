#include "python/flatten.hpp"

#include <algorithm>
#include <vector>

#include "core/fail.hpp"

namespace anywarp::python {
namespace {

/// With its first `count` axes as one. Absent if their strides do not allow that.
Tensor merged(const Tensor& tensor, int count) {
  std::int64_t rows = 1;
  std::int64_t stride = count < tensor.rank() ? tensor.shape(count) * tensor.stride(count) : 1;
  for (int axis = count - 1; axis >= 0; --axis) {
    if (tensor.shape(axis) == 1) continue;
    if (rows == 1) stride = tensor.stride(axis);
    if (tensor.stride(axis) != rows * stride && tensor.elements() > 0) return {};
    rows *= tensor.shape(axis);
  }
  const auto after = [&](std::int64_t first, const Dims& all) {
    std::vector<std::int64_t> values(all.begin() + count, all.end());
    values.insert(values.begin(), first);
    return Dims::of(values);
  };
  return {tensor.data(), tensor.dtype(), after(rows, tensor.shape()), after(stride, tensor.strides()), tensor.device()};
}

}  // namespace

void flatten_rows(Call& call, int rank) {
  const Operation& operation = call.operation();
  const Dims shape = call.tensor(operation.tensors.front()).shape();
  if (shape.rank() != 1 && shape.rank() <= rank) return;
  const int count = std::max(shape.rank() - rank + 1, 0);
  for (const TensorParameter& parameter : operation.tensors) {
    Tensor& tensor = call.tensor(parameter);
    if (parameter.rows == Rows::fixed || !tensor.present()) continue;
    if (tensor.rank() < count || tensor.rank() > shape.rank() ||
        !std::equal(shape.begin(), shape.begin() + count, tensor.shape().begin())) {
      fail("{}: {} has shape {}; it must have the leading dimensions of {}, whose shape is {}", operation.name,
           parameter.name, to_string(tensor.shape()), operation.tensors.front().name, to_string(shape));
    }
    const Tensor flat = merged(tensor, count);
    if (!flat.present()) {
      fail(
          "{}: {} has shape {} and strides {}; its first {} dimensions must flatten without a copy, so make it "
          "contiguous",
          operation.name, parameter.name, to_string(tensor.shape()), to_string(tensor.strides()), count);
    }
    tensor = flat;
  }
}

}  // namespace anywarp::python
