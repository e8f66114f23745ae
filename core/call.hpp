#pragma once

#include <string_view>

#include "core/operation.hpp"

namespace anywarp {

/// An operation's struct, filled in by name. The command and the conformance library work through this.
class Call {
 public:
  explicit Call(const Operation& operation) : operation_(&operation), op_(operation.clone(nullptr)) {}
  Call(const Call& other) : operation_(other.operation_), op_(operation_->clone(other.op())) {}
  Call(Call&&) = default;
  Call& operator=(const Call&) = delete;
  Call& operator=(Call&&) = default;
  ~Call() = default;

  const Operation& operation() const { return *operation_; }
  const void* op() const { return op_.get(); }

  /// These throw for an unknown name, and list the known ones.
  const TensorParameter& parameter(std::string_view name) const;
  Tensor& tensor(std::string_view name) { return parameter(name).of(op_.get()); }
  void set_attribute(std::string_view name, std::string_view value);

  Tensor& tensor(const TensorParameter& own) { return own.of(op_.get()); }

  /// Gives each absent output, optional ones too, its default type and shape, and a null pointer.
  void add_default_outputs();

  detail::AnyPlan plan(const PlanOptions& options = {}) const { return {*operation_, op(), options}; }

 private:
  const Operation* operation_;
  std::shared_ptr<void> op_;
};

}  // namespace anywarp
