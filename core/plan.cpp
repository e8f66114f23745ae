#include <algorithm>
#include <anywarp/plan.hpp>

#include "core/arguments.hpp"
#include "core/fail.hpp"
#include "core/runtime.hpp"
#include "core/selection.hpp"

namespace anywarp::detail {
namespace {

void check_residence(const Operation& operation, const void* op, Device device) {
  if (!device.is_gpu()) return;
  usable_device(device);
  const runtime::DeviceScope scope(device);
  for (const TensorParameter& parameter : operation.tensors) {
    const Tensor& tensor = parameter.of(op);
    if (tensor.elements() > 0 && tensor.data() != nullptr && !runtime::can_access(tensor.data())) {
      fail("{}: {} is declared to be on {}, but its pointer is not to that device's memory", operation.name,
           parameter.name, to_string(device));
    }
  }
}

bool needs_workspace(const Variant& variant, const void* op) {
  return variant.workspace_bytes && (!variant.needs_workspace || variant.needs_workspace(OpRef{op}));
}

/// Empty if it is too small and the plan can do without.
Workspace checked_workspace(const Operation& operation, Workspace given, std::size_t needed, bool is_required) {
  const std::size_t bytes = given.data != nullptr ? given.bytes : 0;
  if (needed == 0 || (bytes < needed && !is_required)) return {};
  if (bytes < needed) fail("{}: the workspace has {} bytes; this plan needs {}", operation.name, bytes, needed);
  if (reinterpret_cast<std::uintptr_t>(given.data) % 16 != 0) {
    fail("{}: the workspace is not aligned to 16 bytes", operation.name);
  }
  return given;
}

bool writes_nothing(const Operation& operation, const void* op) {
  return std::none_of(operation.tensors.begin(), operation.tensors.end(), [&](const TensorParameter& parameter) {
    return parameter.is_written(op) && parameter.of(op).elements() > 0;
  });
}

bool takes(const Variant& variant, const void* op, const DeviceInfo& device) {
  // The card may be another than the planned one.
  return variant.shared_bytes_of(op) <= device.shared_bytes &&
         (!variant.declines || variant.declines(OpRef{op}) == nullptr);
}

[[noreturn]] void refuse_all(const Operation& operation) {
  fail("{}: no variant of this plan can take these pointers and strides", operation.name);
}

}  // namespace

struct AnyPlan::State {
  const Operation* operation = nullptr;
  std::shared_ptr<void> planned;
  std::vector<const Variant*> variants;
  std::size_t workspace_bytes = 0;
  bool needs_workspace = false;
  bool is_narrowed = false;  // Then its variant is known to take whatever is as planned.
};

AnyPlan::AnyPlan(const Operation& operation, const void* op, const PlanOptions& options) {
  const Device device = check_arguments(operation, op);
  check_residence(operation, op, device);
  State state{&operation, operation.clone(op), select_variants(operation, op, device, options)};
  const runtime::DeviceScope scope(device);
  // `run` may fall back to any of them, and cannot allocate or warm up when it does.
  for (const Variant* variant : state.variants) {
    if (variant->workspace_bytes) {
      state.workspace_bytes = std::max(state.workspace_bytes, variant->workspace_bytes(OpRef{op}));
    }
    state.needs_workspace = state.needs_workspace || needs_workspace(*variant, op);
    if (variant->prepare) variant->prepare(device);
  }
  state_ = std::make_shared<const State>(std::move(state));
}

AnyPlan AnyPlan::narrowed() const {
  const Variant& chosen = *state_->variants.front();
  const void* op = state_->planned.get();
  const DeviceInfo& device = usable_device(state_->operation->tensors.front().of(op).device());
  const bool uses_workspace = chosen.workspace_bytes && !writes_nothing(*state_->operation, op) &&
                              (!chosen.uses_workspace || chosen.uses_workspace(OpRef{op}, device));
  AnyPlan narrow = *this;
  narrow.state_ = std::make_shared<const State>(State{state_->operation,
                                                      state_->planned,
                                                      {&chosen},
                                                      uses_workspace ? chosen.workspace_bytes(OpRef{op}) : 0,
                                                      needs_workspace(chosen, op),
                                                      true});
  return narrow;
}

const std::string& AnyPlan::variant() const { return state_->variants.front()->name; }

std::size_t AnyPlan::workspace_bytes() const { return state_->workspace_bytes; }

void AnyPlan::run(const void* op, const Stream& stream, Workspace workspace) const {
  check_arguments(*state_->operation, op);
  check_within_plan(*state_->operation, state_->planned.get(), op);
  if (state_->is_narrowed && !takes(*state_->variants.front(), op, usable_device(stream.device())))
    refuse_all(*state_->operation);
  run_as_planned(op, stream, workspace);
}

void AnyPlan::run_as_planned(const void* op, const Stream& stream, Workspace workspace) const {
  const Operation& operation = *state_->operation;
  const Device device = operation.tensors.front().of(op).device();
  check_pointers(operation, op);
  workspace = checked_workspace(operation, workspace, state_->workspace_bytes, state_->needs_workspace);
  if (device.kind != state_->variants.front()->runs_on) {
    fail("{}: the tensors are on {}, but the plan is for {}; make a new plan", operation.name, to_string(device),
         device.is_gpu() ? "the host" : "a GPU");
  }
  if (stream.device() != device) {
    fail("{}: the stream is on {} and the tensors are on {}", operation.name, to_string(stream.device()),
         to_string(device));
  }
  if (writes_nothing(operation, op)) return;
  // A GPU's indices cannot be read without waiting for it, so there the kernels write NaN instead.
  if (!device.is_gpu() && operation.check_indices) operation.check_indices(OpRef{op});

  const DeviceInfo& info = usable_device(device);
  const runtime::DeviceScope scope(device);
  for (const Variant* variant : state_->variants) {
    if (!state_->is_narrowed && !takes(*variant, op, info)) continue;
    variant->launch(OpRef{op}, LaunchContext{stream, info, workspace});
    return;
  }
  refuse_all(operation);
}

void validate(const Operation& operation, const void* op) {
  const Device device = check_arguments(operation, op);
  check_pointers(operation, op);
  check_residence(operation, op, device);
  if (operation.check_indices) operation.check_indices(OpRef{op});
  if (operation.check_promises) operation.check_promises(OpRef{op});
}

}  // namespace anywarp::detail
