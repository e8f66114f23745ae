#pragma once

// Checks of an operation's arguments. None allocates unless it fails.

#include <initializer_list>

#include "core/operation.hpp"

namespace anywarp {

/// One tensor argument, with the requirements that contracts put on it.
class Argument {
 public:
  Argument(const char* operation, const char* name, const Tensor& tensor)
      : operation_(operation), name_(name), tensor_(tensor) {}

  const Argument& has_type(std::initializer_list<DType> allowed) const;
  /// `axes` names them for the message, as in "[M, K]".
  const Argument& has_rank(int rank, const char* axes) const;
  /// `source` is the argument that dictates the shape, and `reason` says how.
  const Argument& has_shape(const Dims& needed, const Argument& source, const char* reason) const;
  const Argument& has_contiguous_rows() const;

 private:
  const char* operation_;
  const char* name_;
  const Tensor& tensor_;
};

void check_inputs_present(const Operation& operation, const void* op);

/// All that can be known without the pointers. Returns the device that the tensors share.
Device check_arguments(const Operation& operation, const void* op);

/// Null or misaligned pointers, and outputs that overlap another argument.
void check_pointers(const Operation& operation, const void* op);

/// That `op` is the planned problem, with no more rows.
void check_within_plan(const Operation& operation, const void* planned, const void* op);

/// Whether every row of a matrix, or of a stack of them, starts on a multiple of `bytes`.
bool rows_aligned(const Tensor& matrix, int bytes);

/// A matrix as a stack of one. Any other tensor is returned as it is.
Tensor with_groups(const Tensor& matrix);

/// The values of an i32 or i64 vector or matrix with contiguous rows, on the host.
std::vector<std::int64_t> read_indices(const Tensor& indices);

}  // namespace anywarp
