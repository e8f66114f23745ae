#include "core/arguments.hpp"

#include <algorithm>
#include <cstdlib>

#include "core/fail.hpp"
#include "core/runtime.hpp"

namespace anywarp {
namespace {

/// A tensor's bytes from `first` to `end`, leaving out the axes that step by multiples of `period`, if there is one.
struct Span {
  std::int64_t first;
  std::int64_t end;
};

Span span_of(const Tensor& tensor, std::int64_t period) {
  const std::int64_t size = size_of(tensor.dtype());
  const auto address = static_cast<std::int64_t>(reinterpret_cast<std::uintptr_t>(tensor.data()));
  Span bytes{address, address + size};
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    const std::int64_t pitch = tensor.stride(axis) * size;
    if (period == 0 || pitch % period != 0) (pitch < 0 ? bytes.first : bytes.end) += (tensor.shape(axis) - 1) * pitch;
  }
  return bytes;
}

/// Whether the two take different parts of each step along one of a's axes, as slices of one tensor do.
bool interleaved(const Tensor& a, const Tensor& b) {
  for (int axis = 0; axis < a.rank(); ++axis) {
    const std::int64_t period = std::abs(a.stride(axis)) * size_of(a.dtype());
    if (period == 0) continue;
    const Span p = span_of(a, period);
    const Span q = span_of(b, period);
    const std::int64_t gap = ((q.first - p.first) % period + period) % period;
    if (gap >= p.end - p.first && gap + q.end - q.first <= period) return true;
  }
  return false;
}

// Exact for disjoint ranges and for slices of one tensor along one axis. Other interleavings count as overlapping.
bool may_overlap(const Tensor& a, const Tensor& b) {
  if (a.elements() == 0 || b.elements() == 0) return false;
  const Span p = span_of(a, 0);
  const Span q = span_of(b, 0);
  return p.end > q.first && q.end > p.first && !interleaved(a, b) && !interleaved(b, a);
}

/// A tensor that some calls update in place may instead, in the others, be given as the output too.
bool is_in_place(const TensorParameter& output, const TensorParameter& other, const void* op) {
  const Tensor& a = output.of(op);
  const Tensor& b = other.of(op);
  if (other.updated_if == nullptr || other.is_written(op) || !output.is_output()) return false;
  return a.data() == b.data() && a.dtype() == b.dtype() && a.shape() == b.shape() && a.strides() == b.strides();
}

/// Whether the shorter rows are the first part of the longer, as MLA's cached values are of its keys.
bool rows_start_alike(const Tensor& a, const Tensor& b) {
  return a.data() == b.data() && a.strides() == b.strides() && a.shape(a.rank() - 1) != b.shape(b.rank() - 1);
}

bool overlaps_itself(const Tensor& tensor) {
  if (tensor.elements() == 0) return false;
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    if (tensor.shape(axis) == 1) continue;
    std::int64_t finer_reach = 0;
    for (int other = 0; other < tensor.rank(); ++other) {
      const std::int64_t stride = std::abs(tensor.stride(other));
      if (other != axis && stride <= std::abs(tensor.stride(axis))) {
        finer_reach += (tensor.shape(other) - 1) * stride;
      }
    }
    if (std::abs(tensor.stride(axis)) <= finer_reach) return true;
  }
  return false;
}

std::string describe(const Tensor& tensor) {
  return tensor.present() ? fmt::format("{} {}", to_string(tensor.dtype()), to_string(tensor.shape())) : "absent";
}

bool within_plan(const Tensor& planned, const Tensor& given, Rows rows) {
  if (!planned.present() || !given.present()) return planned.present() == given.present();
  Dims shape = given.shape();
  const int axis = rows == Rows::up_to_planned_in_groups ? 1 : 0;
  if (rows != Rows::fixed) shape[axis] = std::max(shape[axis], planned.shape(axis));
  return given.dtype() == planned.dtype() && shape == planned.shape();
}

template <class T>
std::vector<T> read_elements(const Tensor& tensor) {
  std::vector<T> values(tensor.elements());
  if (values.empty()) return values;
  const runtime::DeviceScope scope(tensor.device());
  const bool has_gaps = tensor.rank() == 2 && tensor.stride(0) != tensor.shape(1);
  const std::int64_t run = has_gaps ? tensor.shape(1) : tensor.elements();
  for (std::int64_t row = 0; row * run < tensor.elements(); ++row) {
    const auto* first = static_cast<const T*>(tensor.data()) + row * tensor.stride(0);
    if (tensor.device().is_gpu()) {
      runtime::copy(&values[row * run], first, sizeof(T) * run);
    } else {
      std::copy_n(first, run, &values[row * run]);
    }
  }
  return values;
}

}  // namespace

const Argument& Argument::has_type(std::initializer_list<DType> allowed) const {
  if (std::find(allowed.begin(), allowed.end(), tensor_.dtype()) == allowed.end()) {
    fail("{}: {} has type {}; it must be {}{}", operation_, name_, to_string(tensor_.dtype()),
         allowed.size() > 1 ? "one of " : "", list_names(allowed, [](DType type) { return to_string(type); }));
  }
  return *this;
}

const Argument& Argument::has_rank(int rank, const char* axes) const {
  if (tensor_.rank() != rank) {
    fail("{}: {} has shape {}; it must be {}", operation_, name_, to_string(tensor_.shape()), axes);
  }
  return *this;
}

const Argument& Argument::has_shape(const Dims& needed, const Argument& source, const char* reason) const {
  if (tensor_.shape() != needed) {
    fail("{}: {} has shape {}; {} of shape {} needs {}, {}", operation_, name_, to_string(tensor_.shape()),
         source.name_, to_string(source.tensor_.shape()), to_string(needed), reason);
  }
  return *this;
}

const Argument& Argument::has_contiguous_rows() const {
  const int last = tensor_.rank() - 1;
  if (tensor_.elements() > 0 && tensor_.shape(last) > 1 && tensor_.stride(last) != 1) {
    fail("{}: {} has strides {}; its last stride must be 1", operation_, name_, to_string(tensor_.strides()));
  }
  return *this;
}

void check_inputs_present(const Operation& operation, const void* op) {
  for (const TensorParameter& parameter : operation.tensors) {
    if ((parameter.role == Role::input || parameter.role == Role::updated) && !parameter.of(op).present()) {
      fail("{}: the input {} is missing", operation.name, parameter.name);
    }
  }
}

Device check_arguments(const Operation& operation, const void* op) {
  check_inputs_present(operation, op);
  const TensorParameter& first = operation.tensors.front();
  const Device device = first.of(op).device();
  for (const TensorParameter& parameter : operation.tensors) {
    const Tensor& tensor = parameter.of(op);
    if (parameter.role == Role::output && !tensor.present()) {
      fail("{}: the output {} is missing", operation.name, parameter.name);
    }
    if (parameter.is_written(op) && overlaps_itself(tensor)) {
      fail("{}: {} has shape {} and strides {}; an output's elements must not overlap", operation.name, parameter.name,
           to_string(tensor.shape()), to_string(tensor.strides()));
    }
    if (tensor.present() && tensor.device() != device) {
      fail("{}: {} is on {} and {} is on {}; all tensors must be on one device", operation.name, parameter.name,
           to_string(tensor.device()), first.name, to_string(device));
    }
  }
  for (const Attribute& attribute : operation.attributes) attribute.check(operation.name, op);
  operation.check(OpRef{op});
  return device;
}

void check_pointers(const Operation& operation, const void* op) {
  for (const TensorParameter& parameter : operation.tensors) {
    const Tensor& tensor = parameter.of(op);
    if (tensor.elements() == 0) continue;
    if (tensor.data() == nullptr) fail("{}: {} has a null pointer", operation.name, parameter.name);
    if (reinterpret_cast<std::uintptr_t>(tensor.data()) % size_of(tensor.dtype()) != 0) {
      fail("{}: {} is not aligned to its {}-byte elements", operation.name, parameter.name, size_of(tensor.dtype()));
    }
    if (!parameter.is_written(op)) continue;
    for (const TensorParameter& other : operation.tensors) {
      // The operation's own checks decide whether it takes such a pair.
      if (parameter.role == Role::updated && other.role == Role::updated && rows_start_alike(tensor, other.of(op)))
        continue;
      if (&other != &parameter && may_overlap(tensor, other.of(op)) && !is_in_place(parameter, other, op)) {
        fail("{}: the output {} overlaps {}; give it memory of its own", operation.name, parameter.name, other.name);
      }
    }
  }
}

void check_within_plan(const Operation& operation, const void* planned, const void* op) {
  for (const TensorParameter& parameter : operation.tensors) {
    if (!within_plan(parameter.of(planned), parameter.of(op), parameter.rows)) {
      fail("{}: {} is {}, but was planned as {}{}; make a new plan", operation.name, parameter.name,
           describe(parameter.of(op)), describe(parameter.of(planned)),
           parameter.rows != Rows::fixed ? ", or fewer rows" : "");
    }
  }
  for (const Attribute& attribute : operation.attributes) {
    if (!attribute.may_change && attribute.value(op) != attribute.value(planned)) {
      fail("{}: {} is {}, but was planned as {}; make a new plan", operation.name, attribute.name, attribute.text(op),
           attribute.text(planned));
    }
  }
}

bool rows_aligned(const Tensor& matrix, int bytes) {
  for (int axis = 0; axis + 1 < matrix.rank(); ++axis) {
    if (matrix.shape(axis) > 1 && matrix.stride(axis) * size_of(matrix.dtype()) % bytes != 0) return false;
  }
  return reinterpret_cast<std::uintptr_t>(matrix.data()) % bytes == 0;
}

Tensor with_groups(const Tensor& matrix) {
  if (matrix.rank() != 2) return matrix;
  return {matrix.data(),
          matrix.dtype(),
          {1, matrix.shape(0), matrix.shape(1)},
          {0, matrix.stride(0), matrix.stride(1)},
          matrix.device()};
}

std::vector<std::int64_t> read_indices(const Tensor& indices) {
  if (indices.dtype() == DType::i64) return read_elements<std::int64_t>(indices);
  const std::vector<std::int32_t> narrow = read_elements<std::int32_t>(indices);
  return {narrow.begin(), narrow.end()};
}

}  // namespace anywarp
