#pragma once

// How an operation describes itself: its arguments, its checks and its variants.

#include <algorithm>
#include <anywarp/plan.hpp>
#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "core/parameters.hpp"
#include "core/platform.hpp"

namespace anywarp {

struct LaunchContext {
  const Stream& stream;
  const DeviceInfo& device;
  Workspace workspace;
};

/// One kernel with its parameters fixed. Only `launch` is required.
struct Variant {
  std::string name;  // tier.parameters
  Device::Kind runs_on = Device::Kind::gpu;
  bool opt_in = false;  // Used only when it is named, by the caller or by a rule; or when its tier has no other.
  std::size_t shared_bytes = 0;  // The least that it needs.

  /// For a variant whose need depends on the problem.
  std::function<std::size_t(OpRef)> shared_bytes_for;
  /// Why it cannot compute this problem, or null. Every `run` asks, so it must be quick.
  std::function<const char*(OpRef)> declines;
  /// Whether it is a good default for a problem that it can compute.
  std::function<bool(OpRef, const DeviceInfo&)> suits;
  /// Enough for any smaller problem too.
  std::function<std::size_t(OpRef)> workspace_bytes;
  /// Whether it uses any of that for this very problem. Taken to be so when absent.
  std::function<bool(OpRef, const DeviceInfo&)> uses_workspace;
  /// False where the workspace only adds speed: `launch` may then get an empty one. Taken to be true when absent.
  std::function<bool(OpRef)> needs_workspace;
  /// Work that must not happen inside graph capture; `plan` calls it.
  std::function<void(Device)> prepare;
  std::function<void(OpRef, const LaunchContext&)> launch;

  std::size_t shared_bytes_of(const void* op) const {
    return shared_bytes_for ? shared_bytes_for(OpRef{op}) : shared_bytes;
  }
  std::string_view tier() const { return std::string_view(name).substr(0, name.find('.')); }
  /// By its full name or its tier's. An empty request names every variant.
  bool is_named(std::string_view request) const { return request.empty() || request == name || request == tier(); }
};

/// One of the sizes by which tuned rules tell problems apart.
struct Size {
  /// What a rule that was tuned at one value covers: it alone, down to half of it, or from half to twice.
  enum class Reach { exact, up_to, around };

  std::string_view name;
  std::int64_t value;
  Reach reach = Reach::exact;
};
using Sizes = std::vector<Size>;

namespace detail {

struct Operation {
  const char* name = "";
  std::vector<TensorParameter> tensors;  // The first is never optional.
  std::vector<Attribute> attributes;
  /// A copy of a struct, or a default one for null.
  std::shared_ptr<void> (*clone)(const void* op) = nullptr;
  /// Types, shapes and strides. `check_arguments` does what all operations have in common.
  std::function<void(OpRef)> check;
  /// The default type and shape of an output, with a null pointer. The required inputs are present.
  std::function<Tensor(OpRef, std::string_view output)> default_output;
  /// Best first.
  std::vector<Variant> variants;
  /// Reads the index tensors, if there are any, and throws for the first bad entry. Every run on the host calls it.
  std::function<void(OpRef)> check_indices;
  /// For an operation that has tile parameters.
  std::function<Sizes(OpRef)> sizes;
  /// Throws for indices that break a promise on which only speed depends. Only `validate` calls it.
  std::function<void(OpRef)> check_promises;

  bool has_attribute(std::string_view wanted) const {
    return std::any_of(attributes.begin(), attributes.end(), [&](const Attribute& own) { return wanted == own.name; });
  }
};

}  // namespace detail

using detail::Operation;

template <class Op>
std::shared_ptr<void> clone_op(const void* op) {
  return op != nullptr ? std::make_shared<Op>(*static_cast<const Op*>(op)) : std::make_shared<Op>();
}

}  // namespace anywarp
