#include <algorithm>
#include <filesystem>
#include <set>

#include "cli/commands.hpp"
#include "cli/outputs.hpp"
#include "cli/safetensors.hpp"
#include "core/call.hpp"
#include "core/fail.hpp"
#include "core/selection.hpp"
#include "kernels/registry.hpp"

namespace anywarp::cli {
namespace {

void set_attributes(Call& call, const std::vector<std::string>& attributes) {
  std::set<std::string> given;
  for (const std::string& text : attributes) {
    const std::size_t equals = text.find('=');
    if (equals == std::string::npos) fail("\"{}\" is not an attribute; write it as name=value", text);
    const std::string name = text.substr(0, equals);
    call.set_attribute(name, text.substr(equals + 1));
    if (!given.insert(name).second) fail("the attribute {} is given twice", name);
  }
}

/// With OUT forgotten, the first attribute takes its place.
void refuse_attribute_as_out(const std::string& out) {
  if (out.find('=') == std::string::npos || out.find('/') != std::string::npos ||
      std::filesystem::path(out).extension() == ".safetensors")
    return;
  fail("OUT is missing: \"{0}\" is an attribute. For a file of that name, write ./{0}", out);
}

/// Whether its tensors are what some operation writes. Any others may be a model's weights, or another run's inputs.
bool holds_outputs(const std::string& path) {
  const std::map<std::string, StoredTensor> stored = read_header(InputFile(path));
  return std::any_of(operations().begin(), operations().end(), [&](const Operation* operation) {
    std::size_t written = 0;
    for (const TensorParameter& parameter : operation->tensors) {
      const std::size_t present = stored.count(parameter.name);
      if (parameter.role == Role::output && present == 0) return false;
      if (parameter.is_output() || parameter.role == Role::updated) written += present;
    }
    return written == stored.size();
  });
}

/// Some operations leave parts of their output untouched.
Buffer zeroed(const Tensor& tensor) {
  Buffer buffer(tensor.device(), tensor.elements() * size_of(tensor.dtype()));
  const std::vector<char> zeros(std::min(buffer.bytes(), 16 * MiB));
  for (std::size_t at = 0; at < buffer.bytes(); at += zeros.size()) {
    buffer.upload(zeros.data(), std::min(zeros.size(), buffer.bytes() - at), at);
  }
  return buffer;
}

}  // namespace

int run(const RunOptions& options) {
  const Operation& operation = find_operation(options.op);
  const Device device{find_variants(operation, options.variant).front()->runs_on, 0};
  refuse_attribute_as_out(options.out);
  Call call(operation);
  set_attributes(call, options.attributes);

  // Planned from the header alone, so that a wrong shape is refused before any memory is taken.
  const InputFile file(options.in);
  const std::map<std::string, StoredTensor> stored = read_header(file);
  for (const auto& [name, entry] : stored) call.tensor(name) = Tensor(nullptr, entry.dtype, entry.shape, device);
  call.add_default_outputs();
  const detail::AnyPlan plan = call.plan({options.variant});
  require_safe({{"OUT", options.out, "the output of a run", holds_outputs}}, {options.in});

  std::map<std::string, OwnedTensor> inputs;
  std::map<std::string, OwnedTensor> outputs;
  for (const TensorParameter& parameter : operation.tensors) {
    Tensor& tensor = call.tensor(parameter.name);
    if (!tensor.present()) continue;
    const auto entry = stored.find(parameter.name);
    Buffer buffer = entry != stored.end() ? read_tensor(file, entry->second, device) : zeroed(tensor);
    tensor = Tensor(buffer.data(), tensor.dtype(), tensor.shape(), device);
    (parameter.is_written(call.op()) ? outputs : inputs)[parameter.name] = {tensor, std::move(buffer)};
  }
  detail::validate(operation, call.op());

  const Stream stream(device);
  const Buffer workspace(device, plan.workspace_bytes());
  plan.run(call.op(), stream, {workspace.data(), workspace.bytes()});
  stream.synchronize();
  write_safetensors(options.out, outputs);
  return done;
}

}  // namespace anywarp::cli
