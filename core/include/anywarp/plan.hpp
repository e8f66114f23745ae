#pragma once

#include <anywarp/error.hpp>
#include <anywarp/stream.hpp>
#include <anywarp/tensor.hpp>
#include <cstddef>
#include <memory>
#include <string>

namespace anywarp {

struct PlanOptions {
  /// A variant's full name, or a tier ("native", "tile", "generic") for that tier's best. Empty: the best of all.
  std::string variant;
  /// Use no more shared memory a block than this many bytes. 0: the device's own limit.
  std::size_t shared_memory_limit = 0;
  /// A file of tuned rules, in place of the platform's own. Empty: the one that ANYWARP_RULES names, if any.
  std::string rules;
};

/// Scratch memory on the tensors' device, aligned to 16 bytes. It may hold any bits on entry.
struct Workspace {
  void* data = nullptr;
  std::size_t bytes = 0;
};

namespace detail {

struct Operation;

/// A plan for an operation whose type is known only at run time. `op` points to that operation's struct.
class AnyPlan {
 public:
  AnyPlan(const Operation& operation, const void* op, const PlanOptions& options);

  const std::string& variant() const;
  std::size_t workspace_bytes() const;
  void run(const void* op, const Stream& stream, Workspace workspace) const;
  /// For a caller who knows that `op` differs from the planned one in its pointers alone. Only those are checked.
  void run_as_planned(const void* op, const Stream& stream, Workspace workspace) const;
  /// For the same caller, if the pointers also keep their alignment: it has no fallbacks, and no workspace for them.
  AnyPlan narrowed() const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

void validate(const Operation& operation, const void* op);

}  // namespace detail

/// A checked problem and the kernel chosen for it. It is immutable, so threads and streams may share it.
template <class Op>
class Plan {
 public:
  Plan(const Op& op, const PlanOptions& options) : plan_(Op::operation(), &op, options) {}

  const std::string& variant() const { return plan_.variant(); }
  std::size_t workspace_bytes() const { return plan_.workspace_bytes(); }

  /// Queues the operation. It allocates nothing and waits for nothing, so a graph may capture it.
  /// `op` may have other pointers and strides than the planned one, and fewer rows where its contract says so.
  /// If the chosen variant cannot take them, the next one that can is used.
  void run(const Op& op, const Stream& stream, Workspace workspace = {}) const { plan_.run(&op, stream, workspace); }

 private:
  detail::AnyPlan plan_;
};

/// Checks `op` against its contract and chooses a kernel. It reads no tensor, so pointers may still be null.
/// Call it outside graph capture. ANYWARP_LOG=1 prints the choice, and why earlier variants were passed over.
template <class Op>
Plan<Op> plan(const Op& op, const PlanOptions& options = {}) {
  return Plan<Op>(op, options);
}

/// The slow, synchronous check: all that `run` checks, that each pointer is on the device that it claims, and that
/// every index is in range. It does not wait for streams that are still writing the indices.
template <class Op>
void validate(const Op& op) {
  detail::validate(Op::operation(), &op);
}

}  // namespace anywarp
