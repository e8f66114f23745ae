#pragma once

#include <optional>

#include "core/call.hpp"
#include "tests/conformance/guarded_tensor.hpp"

namespace anywarp::conformance {

/// A problem's tensors on a device, guarded, with a stream to run them on.
class Instance {
 public:
  Instance(const Operation& operation, Problem problem, Device device);

  const Call& call() const { return call_; }
  const Stream& stream() const { return stream_; }
  const std::vector<Operand>& turns() const { return problem_.turns; }

  /// Other values for the same tensors.
  void load(Problem problem);
  /// Poisons the outputs and a workspace for `plan`.
  void reset(const detail::AnyPlan& plan, unsigned char poison);
  void enqueue(const detail::AnyPlan& plan) const;
  /// Past the host's check of the indices, so that the generic tier's kernels meet them as they would on a GPU.
  void enqueue_unchecked(const Variant& variant) const;
  /// Behind a kernel that is slow to write the tensors and the workspace: all of them, or all but constant weights.
  void enqueue_behind_writer(const detail::AnyPlan& plan);
  /// For an operation that has the attribute `constant_weights`.
  void declare_weights_constant(bool constant);
  /// Waits for the stream.
  Outputs outputs() const;
  /// A broken guard or a changed input; empty if there is none.
  std::string damage() const;

 private:
  bool is_output(std::size_t index) const;
  bool is_weight(std::size_t index) const;

  Problem problem_;
  Call call_;
  Stream stream_;
  std::vector<GuardedTensor> tensors_;
  std::optional<GuardedTensor> workspace_;
  bool constant_weights_ = false;
};

}  // namespace anywarp::conformance
