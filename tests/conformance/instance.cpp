#include "tests/conformance/instance.hpp"

#include "tests/conformance/compare.hpp"
#include "tests/conformance/emulation.hpp"

namespace anywarp::conformance {
namespace {

// Larger inputs have only their guards read back; a write into one would still spoil the next run's result.
constexpr std::size_t compared_input_bytes = 16 * MiB;

/// An operand with shorter rows than its values is a view: the start of each row of the one that has those values.
bool is_view(const Operand& operand) { return operand.values.present() && operand.values.shape() != operand.shape; }

/// Takes them out of the problem.
std::vector<Operand> take_views(Problem& problem) {
  std::vector<Operand>& operands = problem.operands;
  std::vector<Operand> views;
  std::copy_if(operands.begin(), operands.end(), std::back_inserter(views), is_view);
  operands.erase(std::remove_if(operands.begin(), operands.end(), is_view), operands.end());
  return views;
}

}  // namespace

Instance::Instance(const Operation& operation, Problem problem, Device device)
    : problem_(std::move(problem)), call_(operation), stream_(device) {
  const std::vector<Operand> views = take_views(problem_);
  for (const Operand& operand : problem_.operands) {
    call_.tensor(operand.name) = tensors_.emplace_back(operand, device).tensor();
  }
  for (const Operand& view : views) {
    for (std::size_t i = 0; i < tensors_.size(); ++i) {
      const Tensor& whole = tensors_[i].tensor();
      if (problem_.operands[i].values.data() == view.values.data())
        call_.tensor(view.name) = {whole.data(), view.dtype, view.shape, whole.strides(), device};
    }
  }
  for (const auto& [name, value] : problem_.attributes) call_.set_attribute(name, value);
}

bool Instance::is_output(std::size_t index) const {
  return call_.parameter(problem_.operands[index].name).is_written(call_.op());
}

bool Instance::is_weight(std::size_t index) const {
  return !is_output(index) && call_.parameter(problem_.operands[index].name).rows == Rows::fixed;
}

void Instance::declare_weights_constant(bool constant) {
  constant_weights_ = constant;
  call_.set_attribute("constant_weights", constant ? "true" : "false");
  for (std::size_t i = 0; i < tensors_.size() && stream_.device().is_gpu(); ++i) {
    if (is_weight(i)) emulation::declare_constant(tensors_[i].tensor().data(), constant);
  }
}

void Instance::load(Problem problem) {
  problem_ = std::move(problem);
  take_views(problem_);
  for (std::size_t i = 0; i < tensors_.size(); ++i)
    tensors_[i].fill(problem_.operands[i].values, GuardedTensor::nan_poison);
}

void Instance::reset(const detail::AnyPlan& plan, unsigned char poison) {
  for (std::size_t i = 0; i < tensors_.size(); ++i) {
    if (is_output(i)) tensors_[i].fill(problem_.operands[i].values, poison);
  }
  const auto bytes = static_cast<i64>(plan.workspace_bytes());
  if (!workspace_ || workspace_->tensor().elements() != bytes) {
    workspace_.emplace(Operand::output("workspace", DType::u8, {bytes}), stream_.device());
  }
  workspace_->fill({}, poison);
}

void Instance::enqueue(const detail::AnyPlan& plan) const {
  plan.run(call_.op(), stream_, {workspace_->tensor().data(), plan.workspace_bytes()});
}

void Instance::enqueue_unchecked(const Variant& variant) const {
  const Tensor& room = workspace_->tensor();
  variant.launch(OpRef{call_.op()},
                 {stream_, usable_device(stream_.device()), {room.data(), static_cast<std::size_t>(room.elements())}});
}

void Instance::enqueue_behind_writer(const detail::AnyPlan& plan) {
  std::vector<LateCopy> copies{workspace_->withhold()};
  for (std::size_t i = 0; i < tensors_.size(); ++i) {
    if (!constant_weights_ || !is_weight(i)) copies.push_back(tensors_[i].withhold());
  }
  enqueue_slow_writer(stream_, copies);
  enqueue(plan);
}

Outputs Instance::outputs() const {
  stream_.synchronize();
  Outputs outputs;
  for (std::size_t i = 0; i < tensors_.size(); ++i) {
    if (is_output(i)) outputs[problem_.operands[i].name] = tensors_[i].read();
  }
  return outputs;
}

std::string Instance::damage() const {
  for (std::size_t i = 0; i < tensors_.size(); ++i) {
    const Operand& operand = problem_.operands[i];
    if (const std::string fault = tensors_[i].broken_guard(); !fault.empty()) return operand.name + ": " + fault;
    if (is_output(i) || operand.values.bytes() > compared_input_bytes) continue;
    if (const std::string fault = first_difference(operand.values, tensors_[i].read()); !fault.empty()) {
      return operand.name + ": this input was overwritten; " + fault;
    }
  }
  const std::string fault = workspace_->broken_guard();
  return fault.empty() ? fault : "workspace: " + fault;
}

}  // namespace anywarp::conformance
