#include "python/arrays.hpp"

#include <nanobind/stl/string.h>

#include <algorithm>

#include "core/fail.hpp"
#include "core/platform.hpp"
#include "python/exchange.hpp"

namespace anywarp::python {
namespace {

/// Null until the program has imported it.
nb::handle imported(nb::handle name) { return PyDict_GetItem(PyImport_GetModuleDict(), name.ptr()); }

/// PyTorch's tensors are read through its Exchange or else their attributes, since each export of a capsule takes
/// microseconds. What is kept here is never released, so that nothing is left to do once the interpreter has gone.
class Torch {
 public:
  /// Null until the program has imported PyTorch.
  static const Torch* loaded() {
    static const Torch* torch = nullptr;
    if (torch != nullptr) return torch;
    static const nb::handle name = interned("torch");
    const nb::handle module = imported(name);
    if (module.is_valid() && nb::hasattr(module, "Tensor")) torch = new Torch(module);
    return torch;
  }

  bool owns(nb::handle array) const {
    return is_plain(array) ||
           PyType_IsSubtype(Py_TYPE(array.ptr()), reinterpret_cast<PyTypeObject*>(tensor_type_.ptr())) != 0;
  }

  /// Null if this PyTorch has none.
  const Exchange* exchange() const { return exchange_; }
  DLDevice device_of(Device own) const {
    return own.is_gpu() ? DLDevice{static_cast<DLDeviceType>(gpu_type_), own.index} : DLDevice{kDLCPU, 0};
  }

  bool is_plain(nb::handle array) const { return array.type().is(tensor_type_) || array.type().is(parameter_type_); }

  /// False if it takes the slow way, which also names what is wrong in PyTorch's terms.
  bool describe_quickly(nb::handle tensor, ForeignTensor& foreign) const {
    DLTensor own;
    if (exchange_ == nullptr || exchange_->view(tensor.ptr(), &own) != 0) {
      PyErr_Clear();
      return false;
    }
    foreign = ForeignTensor::of(own);
    return foreign.rank <= Dims::max_rank && (foreign.device_type == kDLCPU || foreign.device_type == gpu_type_) &&
           foreign.type() != nullptr;
  }

  /// Of a tensor that was described here.
  nb::handle dtype_of(const ForeignTensor& tensor) const { return dtypes_[tensor.type() - foreign_types]; }

  /// Of (sizes, strides, type). None if this PyTorch has none.
  nb::handle allocator_for(const ForeignTensor& like) const {
    return exchange_ == nullptr ? Py_None : like.device_type == kDLCPU ? host_allocator_ : gpu_allocator_;
  }

  /// That allocator takes no device, and uses PyTorch's current one, which the runtime's own need not be.
  bool allocates_on(int gpu) const { return gpu < 0 || nb::cast<int>(current_gpu_()) == gpu; }

  ForeignTensor describe(nb::handle tensor, const char* operation, const char* name, Layout& kept) const {
    const nb::object dtype = tensor.attr(dtype_);
    const nb::handle* known =
        std::find_if(std::begin(dtypes_), std::end(dtypes_), [&](nb::handle own) { return dtype.is(own); });
    if (known == std::end(dtypes_))
      fail("{}: {} has type {}, which anywarp does not take", operation, name, text_of(dtype));
    const bool on_host = nb::cast<bool>(tensor.attr(is_cpu_));
    if (!(on_host || nb::cast<bool>(tensor.attr(is_cuda_))) || !nb::object(tensor.attr(layout_)).is(strided_)) {
      fail("{}: {} is a {} tensor on {}; it must be a strided one on the CPU or a GPU", operation, name,
           text_of(tensor.attr(layout_)), text_of(tensor.attr("device")));
    }
    const auto sizes = nb::borrow<nb::tuple>(nb::object(tensor.attr(shape_)));
    const auto steps = nb::borrow<nb::tuple>(tensor.attr(stride_)());
    if (sizes.size() > Dims::max_rank)
      fail("{}: {} has {} dimensions; it may have {}", operation, name, sizes.size(), Dims::max_rank);
    for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
      kept.shape[axis] = nb::cast<std::int64_t>(sizes[axis]);
      kept.strides[axis] = nb::cast<std::int64_t>(steps[axis]);
    }
    const ForeignType& type = foreign_types[known - dtypes_];
    return {PyLong_AsVoidPtr(tensor.attr(data_ptr_)().ptr()),
            on_host ? kDLCPU : gpu_type_,
            on_host ? 0 : nb::cast<int>(tensor.attr(get_device_)()),
            type.code,
            type.bits,
            type.lanes,
            static_cast<int>(sizes.size()),
            kept.shape,
            kept.strides};
  }

 private:
  explicit Torch(nb::handle module)
      : tensor_type_(nb::getattr(module, "Tensor").release()),
        parameter_type_(nb::getattr(nb::getattr(module, "nn", nb::none()), "Parameter", nb::none()).release()),
        strided_(nb::getattr(module, "strided").release()),
        gpu_type_(module.attr("version").attr("hip").is_none() ? kDLCUDA : kDLROCM) {
    for (std::size_t i = 0; i < std::size(dtypes_); ++i)
      dtypes_[i] = nb::getattr(module, foreign_types[i].name, nb::none()).release();
    const nb::object guards = nb::getattr(nb::getattr(module.attr("_C"), "_dynamo", nb::none()), "guards", nb::none());
    host_allocator_ = nb::getattr(guards, "_empty_strided_cpu", nb::none()).release();
    gpu_allocator_ =
        build().platform.has_gpu() ? nb::getattr(guards, "_empty_strided_cuda", nb::none()).release() : Py_None;
    current_gpu_ = nb::getattr(module.attr("_C"), "_cuda_getDevice", nb::none()).release();
    const nb::object capsule = nb::getattr(tensor_type_, "__dlpack_c_exchange_api__", nb::none());
    if (PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api") == 0) return;
    exchange_ = static_cast<const Exchange*>(PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
    while (exchange_ != nullptr && exchange_->major != 1) exchange_ = exchange_->earlier;
    if (exchange_ != nullptr && exchange_->view == nullptr) exchange_ = nullptr;
  }

  nb::handle tensor_type_, parameter_type_, strided_, host_allocator_, gpu_allocator_, current_gpu_;
  int gpu_type_;
  const Exchange* exchange_ = nullptr;
  nb::handle dtypes_[std::size(foreign_types)];  // None for one that this PyTorch lacks.
  nb::handle dtype_ = interned("dtype"), shape_ = interned("shape"), stride_ = interned("stride"),
             layout_ = interned("layout"), data_ptr_ = interned("data_ptr"), is_cpu_ = interned("is_cpu"),
             is_cuda_ = interned("is_cuda"), get_device_ = interned("get_device");
};

nb::object tuple_of(const std::int64_t* values, int count) {
  nb::object tuple = nb::steal(PyTuple_New(count));
  if (!tuple.is_valid()) throw nb::python_error();
  for (int i = 0; i < count; ++i) PyTuple_SetItem(tuple.ptr(), i, nb::int_(values[i]).release().ptr());
  return tuple;
}

bool is_aligned(const void* data) { return reinterpret_cast<std::uintptr_t>(data) % 16 == 0; }

const Torch* torch_of(nb::handle array) {
  const Torch* torch = Torch::loaded();
  return torch != nullptr && torch->owns(array) ? torch : nullptr;
}

bool is_cupy(nb::handle array) {
  static const nb::handle name = interned("cupy");
  const nb::handle cupy = imported(name);
  if (!cupy.is_valid()) return false;
  const nb::object type = nb::getattr(cupy, "ndarray", nb::none());
  return !type.is_none() && nb::isinstance(array, type);
}

/// Unless told the consumer's stream, CuPy makes the default stream wait for its own, which ends a graph capture.
nb::object export_from_cupy(nb::handle array, nb::handle first) {
  return is_cupy(first) ? array.attr("__dlpack__")(nb::arg("stream") = -1)  // DLPack's word for no wait.
                        : nb::module_::import_("anywarp._frameworks").attr("export_beside")(array, first);
}

}  // namespace

std::string text_of(nb::handle value) { return nb::cast<std::string>(nb::str(value)); }

Views::Views(const nb::tuple& arrays, const char* operation, const std::vector<const TensorParameter*>& parameters)
    : count_(parameters.size()) {
  for (std::size_t i = 0; i < count_; ++i) describe(arrays[i], arrays[0], operation, parameters[i]->name, arrays_[i]);
}

void Views::describe(nb::handle given, nb::handle first, const char* operation, const char* name, Array& array) {
  array.present = !given.is_none();
  array.is_plain = false;
  if (!array.present) return;
  if (const Torch* torch = torch_of(given)) {
    array.is_plain = torch->is_plain(given);
    if (!torch->describe_quickly(given, array.foreign))
      array.foreign = torch->describe(given, operation, name, layouts_.emplace_front());
    return;
  }
  nb::ndarray<nb::ro>& own = held_.emplace_back();
  if (!nb::try_cast(is_cupy(given) ? export_from_cupy(given, first) : nb::borrow(given), own, /*convert=*/false)) {
    fail(
        "{}: {} is a {} that cannot be read in place; it must be a PyTorch, NumPy or CuPy array of a type that anywarp "
        "takes",
        operation, name, nb::inst_name(given).c_str());
  }
  array.foreign = {own.data(),
                   own.device_type(),
                   own.device_id(),
                   own.dtype().code,
                   own.dtype().bits,
                   own.dtype().lanes,
                   static_cast<int>(own.ndim()),
                   own.shape_ptr(),
                   own.stride_ptr()};
}

bool Views::is_torch(nb::handle array) { return torch_of(array) != nullptr; }

bool Views::is_plain(nb::handle array) {
  const Torch* torch = Torch::loaded();
  return torch != nullptr && torch->is_plain(array);
}

void* Views::stream(nb::handle array, Device device, nb::handle stream_of) {
  const Torch* torch = torch_of(array);
  void* native = nullptr;
  if (torch != nullptr && torch->exchange() != nullptr) {
    torch->exchange()->current_stream(torch->device_of(device).device_type, device.index, &native);
  } else {
    native = PyLong_AsVoidPtr(stream_of(array).ptr());
  }
  if (PyErr_Occurred() != nullptr) throw nb::python_error();
  return native;
}

void* Views::scratch(nb::handle array, Device device, std::size_t bytes, nb::handle bytes_like) {
  if (const Torch* torch = torch_of(array); torch != nullptr && torch->exchange() != nullptr) {
    auto count = static_cast<std::int64_t>(bytes);
    DLTensor like{nullptr, torch->device_of(device), 1, {kDLUInt, 8, 1}, &count, nullptr, 0};
    OwnedTensor* made = nullptr;
    // After a failure, the slow way raises PyTorch's own error.
    if (torch->exchange()->allocate(&like, &made, nullptr, [](void*, const char*, const char*) {}) == 0) {
      quick_scratch_ = std::shared_ptr<OwnedTensor>(made, made->release);
      return static_cast<char*>(made->tensor.data) + made->tensor.byte_offset;
    }
  }
  slow_scratch_ = bytes_like(array, bytes);
  Array made{};
  describe(slow_scratch_, array, "anywarp", "the workspace", made);
  return const_cast<void*>(made.foreign.data);
}

void Views::require_writable(nb::handle array, const char* operation, const char* name) {
  if (is_cupy(array)) return;  // It has no read-only arrays.
  nb::ndarray<> writable;
  if (!nb::try_cast(array, writable, /*convert=*/false))
    fail("{}: {} is read-only, and the operation writes it", operation, name);
}

std::optional<OutputRecipe> OutputRecipe::like(const Array& output, std::size_t place) {
  const ForeignTensor& own = output.foreign;
  if (!output.is_plain || own.strides == nullptr || !is_aligned(own.data)) return {};
  const Torch& torch = *Torch::loaded();
  OutputRecipe recipe;
  recipe.place_ = place;
  recipe.allocator_ = torch.allocator_for(own);
  recipe.gpu_ = own.device_type == kDLCPU ? -1 : own.device_id;
  if (recipe.allocator_.is_none() || !torch.allocates_on(recipe.gpu_)) return {};
  recipe.arguments_ =
      nb::make_tuple(tuple_of(own.shape, own.rank), tuple_of(own.strides, own.rank), torch.dtype_of(own));
  return recipe;
}

nb::object OutputRecipe::make(void*& data) const {
  if (!Torch::loaded()->allocates_on(gpu_)) return {};
  nb::object made = nb::steal(PyObject_Call(allocator_.ptr(), arguments_.ptr(), nullptr));
  ForeignTensor foreign{};
  if (!made.is_valid() || !Torch::loaded()->describe_quickly(made, foreign) || !is_aligned(foreign.data)) {
    PyErr_Clear();
    return {};
  }
  data = const_cast<void*>(foreign.data);
  return made;
}

}  // namespace anywarp::python
