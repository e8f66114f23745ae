// anywarp._core: any operation by name, with its plans cached. The typed functions are in anywarp/.

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <array>
#include <map>
#include <optional>
#include <unordered_map>

#include "core/call.hpp"
#include "core/fail.hpp"
#include "kernels/registry.hpp"
#include "python/arrays.hpp"

namespace anywarp::python {
namespace {

/// Past this many, a cache starts again, so that changing shapes do not make it grow.
constexpr std::size_t most_cached = 512;

Stream stream_for(Device device, void* native) {
  // Never destroyed: by then the driver may be gone.
  static auto& streams = *new std::map<std::pair<int, void*>, Stream>;
  const std::pair key{device.is_gpu() ? device.index : -1, native};
  const auto found = streams.find(key);
  if (found != streams.end()) return found->second;
  if (streams.size() == most_cached) streams.clear();
  return streams.try_emplace(key, device, key.second).first->second;
}

std::string attribute_text(nb::handle value) {
  if (PyBool_Check(value.ptr())) return value.is(Py_True) ? "true" : "false";
  return text_of(value);
}

/// An operation, with the order in which Python gives its arguments.
class Binding {
 public:
  Binding(std::string_view name, const std::vector<std::string>& tensors, std::vector<std::string> attributes)
      : blank_(find_operation(name)), attributes_(std::move(attributes)) {
    for (const std::string& tensor : tensors) tensors_.push_back(&blank_.parameter(tensor));
  }

  /// `stream_of(array)` gives the current stream of its framework, and `bytes_like(array, count)` scratch memory.
  void run(const nb::tuple& tensors, const nb::tuple& attributes, const std::string& variant, nb::handle stream_of,
           nb::handle bytes_like) {
    Views views;
    const Call call = bind(views, tensors, attributes);
    const detail::AnyPlan plan = plan_for(call, variant);
    const Device device = tensors_.front()->of(call.op()).device();
    const Stream stream = stream_for(device, device.is_gpu() ? Views::stream(tensors[0], device, stream_of) : nullptr);
    const Workspace workspace{views.scratch(tensors[0], device, plan.workspace_bytes(), bytes_like),
                              plan.workspace_bytes()};
    std::optional<nb::gil_scoped_release> others_may_run;
    if (!device.is_gpu()) others_may_run.emplace();
    plan.run(call.op(), stream, workspace);
  }

  void validate(const nb::tuple& tensors, const nb::tuple& attributes) {
    Views views;
    const Call call = bind(views, tensors, attributes);
    detail::validate(call.operation(), call.op());
  }

  std::size_t cached_plans() const { return plans_.size(); }

 private:
  const char* name() const { return blank_.operation().name; }

  Call bind(Views& views, const nb::tuple& tensors, const nb::tuple& attributes) {
    if (tensors.size() != tensors_.size() || attributes.size() != attributes_.size()) {
      fail("{}: it takes {} tensors and {} attributes", name(), tensors_.size(), attributes_.size());
    }
    Call call = with_attributes(attributes);
    for (std::size_t i = 0; i < tensors_.size(); ++i)
      call.tensor(tensors_[i]->name) = views.of(tensors[i], name(), tensors_[i]->name);
    for (std::size_t i = 0; i < tensors_.size(); ++i) {
      if (tensors_[i]->is_written(call.op())) Views::require_writable(tensors[i], name(), tensors_[i]->name);
    }
    return call;
  }

  /// Attributes go through text, so the last call's are kept. Only immutable values can be known to be the same.
  const Call& with_attributes(const nb::tuple& attributes) {
    bool same = last_call_.has_value();
    for (std::size_t i = 0; same && i < attributes_.size(); ++i) {
      const nb::handle own = attributes[i];
      const nb::handle last = last_attributes_[i];
      const bool plain = own.is_none() || PyBool_Check(own.ptr()) || PyLong_CheckExact(own.ptr()) ||
                         PyFloat_CheckExact(own.ptr()) || PyUnicode_CheckExact(own.ptr());
      same = plain && own.type().is(last.type()) && own.equal(last);
    }
    if (same) return *last_call_;
    Call call = blank_;
    for (std::size_t i = 0; i < attributes_.size(); ++i) {
      if (!attributes[i].is_none()) call.set_attribute(attributes_[i], attribute_text(attributes[i]));
    }
    last_attributes_ = attributes;
    return last_call_.emplace(std::move(call));
  }

  detail::AnyPlan plan_for(const Call& call, const std::string& variant) {
    key_ = variant;
    const auto add = [&](auto value) { key_.append(reinterpret_cast<const char*>(&value), sizeof value); };
    for (const TensorParameter* parameter : tensors_) {
      const Tensor& tensor = parameter->of(call.op());
      // Alignment is part of it, since it decides which variants decline.
      add(std::array<int, 5>{tensor.present() ? tensor.rank() : -1, static_cast<int>(tensor.dtype()),
                             static_cast<int>(tensor.device().kind), tensor.device().index,
                             static_cast<int>(reinterpret_cast<std::uintptr_t>(tensor.data()) % 16)});
      for (int axis = 0; axis < tensor.rank(); ++axis) add(std::array{tensor.shape(axis), tensor.stride(axis)});
    }
    for (const Attribute& attribute : call.operation().attributes) add(attribute.value(call.op()).value_or(-1e300));
    const auto found = plans_.find(key_);
    if (found != plans_.end()) return found->second;
    if (plans_.size() == most_cached) plans_.clear();
    return plans_.emplace(key_, call.plan({variant})).first->second;
  }

  Call blank_;
  std::optional<Call> last_call_;
  nb::tuple last_attributes_;
  std::vector<const TensorParameter*> tensors_;
  std::vector<std::string> attributes_;
  std::unordered_map<std::string, detail::AnyPlan> plans_;
  std::string key_;
};

}  // namespace
}  // namespace anywarp::python

// NOLINTNEXTLINE(performance-unnecessary-value-param): the signature is nanobind's.
NB_MODULE(_core, module) {
  using anywarp::python::Binding;
  namespace nb = nanobind;
  nb::set_leak_warnings(false);  // PyTorch's registry keeps the bindings until the process ends.
  const nb::exception<anywarp::Error> error(module, "Error", PyExc_ValueError);
  module.attr("platform") = anywarp::build().platform.name;
  module.attr("version") = anywarp::build().version;
  nb::class_<Binding>(module, "Binding")
      .def(nb::init<std::string_view, const std::vector<std::string>&, std::vector<std::string>>())
      .def("run", &Binding::run)
      .def("validate", &Binding::validate)
      .def_prop_ro("cached_plans", &Binding::cached_plans);
}
