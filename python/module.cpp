// anywarp._core: any operation by name, with its plans cached. The typed functions are in anywarp/.

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <map>
#include <optional>

#include "core/call.hpp"
#include "core/fail.hpp"
#include "core/runtime.hpp"
#include "kernels/registry.hpp"
#include "python/arrays.hpp"
#include "python/plan_cache.hpp"

namespace anywarp::python {
namespace {

// Past these, a cache starts again, so that it does not grow.
constexpr std::size_t most_streams = 512;
constexpr std::size_t most_attribute_sets = 8;

Stream stream_for(Device device, void* native) {
  // Never destroyed: by then the driver may be gone.
  static auto& streams = *new std::map<std::pair<int, void*>, Stream>;
  const std::pair key{device.is_gpu() ? device.index : -1, native};
  const auto found = streams.find(key);
  if (found != streams.end()) return found->second;
  if (streams.size() == most_streams) streams.clear();
  return streams.try_emplace(key, device, key.second).first->second;
}

/// Memory that calls on a card's default stream share, since allocating it takes a quarter of a call's time. That
/// stream is never captured or destroyed, and runs them in turn. Null for any other call.
void* kept_workspace(const Stream& stream, std::size_t bytes) {
  constexpr std::size_t kept_bytes = 20 * MiB;
  if (bytes == 0 || bytes > kept_bytes || !stream.device().is_gpu() || stream.native() != nullptr) return nullptr;
  static std::map<int, void*> kept;  // Never released, as above.
  const auto [place, is_new] = kept.try_emplace(stream.device().index, nullptr);
  if (is_new) {
    const runtime::DeviceScope scope(stream.device());
    place->second = runtime::allocate(kept_bytes);
  }
  return place->second;
}

std::string attribute_text(nb::handle value) {
  if (PyBool_Check(value.ptr())) return value.is(Py_True) ? "true" : "false";
  return text_of(value);
}

bool is_immutable(nb::handle value) {
  PyObject* own = value.ptr();
  return own == Py_None || PyBool_Check(own) || PyLong_CheckExact(own) || PyFloat_CheckExact(own) ||
         PyUnicode_CheckExact(own);
}

bool same_values(const nb::tuple& given, const nb::tuple& known) {
  for (std::size_t i = 0; i < given.size(); ++i) {
    const nb::handle a = given[i];
    const nb::handle b = known[i];
    if (!a.is(b) && !(a.type().is(b.type()) && a.equal(b))) return false;
  }
  return true;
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
    const detail::AnyPlan plan = plans_.plan_for(call, variant);
    const Device device = tensors_.front()->of(call.op()).device();
    const Stream stream = stream_for(device, device.is_gpu() ? Views::stream(tensors[0], device, stream_of) : nullptr);
    Workspace workspace{kept_workspace(stream, plan.workspace_bytes()), plan.workspace_bytes()};
    if (workspace.data == nullptr) workspace.data = views.scratch(tensors[0], device, workspace.bytes, bytes_like);
    std::optional<nb::gil_scoped_release> others_may_run;
    if (!device.is_gpu()) others_may_run.emplace();
    plan.run_as_planned(call.op(), stream, workspace);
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
      call.tensor(*tensors_[i]) = views.of(tensors[i], name(), tensors_[i]->name);
    for (std::size_t i = 0; i < tensors_.size(); ++i) {
      if (tensors_[i]->is_written(call.op())) Views::require_writable(tensors[i], name(), tensors_[i]->name);
    }
    return call;
  }

  /// Attributes go through text, so the last few sets are kept: a model's layers take turns with them.
  Call with_attributes(const nb::tuple& attributes) {
    for (const auto& [known, call] : recent_) {
      if (same_values(attributes, known)) return call;
    }
    Call call = blank_;
    bool immutable = true;
    for (std::size_t i = 0; i < attributes_.size(); ++i) {
      if (!attributes[i].is_none()) call.set_attribute(attributes_[i], attribute_text(attributes[i]));
      immutable = immutable && is_immutable(attributes[i]);
    }
    if (recent_.size() == most_attribute_sets) recent_.clear();
    if (immutable) recent_.emplace_back(attributes, call);
    return call;
  }

  Call blank_;
  std::vector<std::pair<nb::tuple, Call>> recent_;
  std::vector<const TensorParameter*> tensors_;
  std::vector<std::string> attributes_;
  PlanCache plans_;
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
  module.def("quick_empty", &anywarp::python::quick_empty, nb::arg().none(), nb::arg().none());
  module.def("quick_product", &anywarp::python::quick_product, nb::arg().none(), nb::arg().none());
  nb::class_<Binding>(module, "Binding")
      .def(nb::init<std::string_view, const std::vector<std::string>&, std::vector<std::string>>())
      .def("run", &Binding::run)
      .def("validate", &Binding::validate)
      .def_prop_ro("cached_plans", &Binding::cached_plans);
}
