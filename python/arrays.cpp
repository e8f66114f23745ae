#include "python/arrays.hpp"

#include <anywarp/anywarp.h>
#include <nanobind/stl/string.h>

#include <algorithm>

#include "capi/foreign_tensor.hpp"
#include "core/fail.hpp"
#include "core/runtime.hpp"
#include "python/exchange.hpp"

namespace anywarp::python {
namespace {

nb::handle interned(const char* text) { return PyUnicode_InternFromString(text); }

/// PyTorch's tensors are read through its Exchange or else their attributes, since each export of a capsule takes
/// microseconds. What is kept here is never released, so that nothing is left to do once the interpreter has gone.
class Torch {
 public:
  /// Null until the program has imported PyTorch.
  static const Torch* loaded() {
    static const Torch* torch = nullptr;
    if (torch != nullptr) return torch;
    const nb::handle module = PyDict_GetItemString(PyImport_GetModuleDict(), "torch");
    if (module.is_valid() && nb::hasattr(module, "Tensor")) torch = new Torch(module);
    return torch;
  }

  bool owns(nb::handle array) const {
    return PyType_IsSubtype(Py_TYPE(array.ptr()), reinterpret_cast<PyTypeObject*>(tensor_type_.ptr())) != 0;
  }

  /// Null if this PyTorch has none.
  const Exchange* exchange() const { return exchange_; }
  DLDevice device_of(Device own) const {
    return own.is_gpu() ? DLDevice{static_cast<DLDeviceType>(gpu_type_), own.index} : DLDevice{kDLCPU, 0};
  }

  Tensor view(nb::handle tensor, const char* operation, const char* name) const {
    DLTensor own{};
    if (exchange_ == nullptr || exchange_->view(tensor.ptr(), &own) != 0 || own.ndim > Dims::max_rank ||
        (own.device.device_type != kDLCPU && own.device.device_type != gpu_type_) || type_of(own) == nullptr) {
      // The slow way also names what is wrong, in PyTorch's terms.
      PyErr_Clear();
      return view_by_attributes(tensor, operation, name);
    }
    return ForeignTensor{static_cast<char*>(own.data) + own.byte_offset,
                         own.device.device_type,
                         own.device.device_id,
                         own.dtype.code,
                         own.dtype.bits,
                         own.dtype.lanes,
                         own.ndim,
                         own.shape,
                         own.strides}
        .view(operation, name);
  }

  nb::object quick_empty(nb::handle like, nb::handle shape) const {
    DLTensor own{};
    if (!view_plain(like, own)) return refuse();
    if (shape.is_none()) return allocate(own);
    if (!PyTuple_Check(shape.ptr()) || PyTuple_Size(shape.ptr()) > Dims::max_rank) return refuse();
    std::int64_t sizes[Dims::max_rank];
    own.ndim = static_cast<int>(PyTuple_Size(shape.ptr()));
    own.shape = sizes;
    for (int axis = 0; axis < own.ndim; ++axis) sizes[axis] = PyLong_AsLongLong(PyTuple_GetItem(shape.ptr(), axis));
    return allocate(own);
  }

  nb::object quick_product(nb::handle x, nb::handle w) const {
    DLTensor own{};
    DLTensor weights{};
    if (!view_plain(x, own) || !owns(w) || exchange_->view(w.ptr(), &weights) != 0) return refuse();
    if (own.ndim != 2 || weights.ndim != 2) return refuse();
    std::int64_t sizes[] = {own.shape[0], weights.shape[0]};
    own.shape = sizes;
    return allocate(own);
  }

 private:
  struct Type {
    const char* name;
    int code, bits;
    nb::handle dtype;
  };

  /// Null for a type that anywarp does not take.
  const Type* type_of(const DLTensor& tensor) const {
    for (const Type& type : types_) {
      if (tensor.dtype.code == type.code && tensor.dtype.bits == type.bits) return &type;
    }
    return nullptr;
  }

  /// A subclass makes its own outputs.
  bool view_plain(nb::handle tensor, DLTensor& own) const {
    return exchange_ != nullptr && tensor.type().is(tensor_type_) && exchange_->view(tensor.ptr(), &own) == 0;
  }

  nb::object allocate(const DLTensor& like) const {
    const bool on_gpu = like.device.device_type == gpu_type_;
    const nb::handle allocator = on_gpu ? gpu_allocator_ : host_allocator_;
    const Type* type = type_of(like);
    if ((!on_gpu && like.device.device_type != kDLCPU) || allocator.is_none() || type == nullptr) return refuse();
    const nb::object sizes = nb::steal(PyTuple_New(like.ndim));
    const nb::object strides = nb::steal(PyTuple_New(like.ndim));
    if (!sizes.is_valid() || !strides.is_valid()) return refuse();
    std::int64_t stride = 1;
    for (int axis = like.ndim - 1; axis >= 0; --axis) {
      const std::int64_t size = like.shape[axis];
      PyTuple_SetItem(sizes.ptr(), axis, nb::int_(size).release().ptr());
      PyTuple_SetItem(strides.ptr(), axis, nb::int_(stride).release().ptr());
      if (size < 0 || __builtin_mul_overflow(stride, std::max<std::int64_t>(size, 1), &stride)) return refuse();
    }
    const runtime::DeviceScope scope(on_gpu ? Device::gpu(like.device.device_id) : Device::host());
    PyObject* made =
        PyObject_CallFunctionObjArgs(allocator.ptr(), sizes.ptr(), strides.ptr(), type->dtype.ptr(), nullptr);
    return made != nullptr ? nb::steal(made) : refuse();
  }

  /// The usual way then raises whatever there is to raise.
  static nb::object refuse() {
    PyErr_Clear();
    return nb::none();
  }

  Tensor view_by_attributes(nb::handle tensor, const char* operation, const char* name) const {
    const nb::object dtype = tensor.attr(dtype_);
    const Type* type =
        std::find_if(std::begin(types_), std::end(types_), [&](const Type& own) { return dtype.is(own.dtype); });
    if (type == std::end(types_))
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
    std::int64_t shape[Dims::max_rank];
    std::int64_t strides[Dims::max_rank];
    for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
      shape[axis] = nb::cast<std::int64_t>(sizes[axis]);
      strides[axis] = nb::cast<std::int64_t>(steps[axis]);
    }
    return ForeignTensor{PyLong_AsVoidPtr(tensor.attr(data_ptr_)().ptr()),
                         on_host ? kDLCPU : gpu_type_,
                         on_host ? 0 : nb::cast<int>(tensor.attr(get_device_)()),
                         type->code,
                         type->bits,
                         1,
                         static_cast<int>(sizes.size()),
                         shape,
                         strides}
        .view(operation, name);
  }

  explicit Torch(nb::handle module)
      : tensor_type_(nb::getattr(module, "Tensor").release()),
        strided_(nb::getattr(module, "strided").release()),
        gpu_type_(module.attr("version").attr("hip").is_none() ? kDLCUDA : kDLROCM) {
    for (Type& type : types_) type.dtype = nb::getattr(module, type.name, nb::none()).release();
    const nb::object guards = nb::getattr(nb::getattr(module.attr("_C"), "_dynamo", nb::none()), "guards", nb::none());
    host_allocator_ = nb::getattr(guards, "_empty_strided_cpu", nb::none()).release();
    gpu_allocator_ =
        build().platform.has_gpu() ? nb::getattr(guards, "_empty_strided_cuda", nb::none()).release() : Py_None;
    const nb::object capsule = nb::getattr(tensor_type_, "__dlpack_c_exchange_api__", nb::none());
    if (PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api") == 0) return;
    exchange_ = static_cast<const Exchange*>(PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
    while (exchange_ != nullptr && exchange_->major != 1) exchange_ = exchange_->earlier;
    if (exchange_ != nullptr && exchange_->view == nullptr) exchange_ = nullptr;
  }

  nb::handle tensor_type_, strided_, host_allocator_, gpu_allocator_;
  int gpu_type_;
  const Exchange* exchange_ = nullptr;
  Type types_[8] = {{"bfloat16", kDLBfloat, 16},
                    {"float16", kDLFloat, 16},
                    {"float32", kDLFloat, 32},
                    {"int32", kDLInt, 32},
                    {"int8", kDLInt, 8},
                    {"uint8", kDLUInt, 8},
                    {"float8_e4m3fn", ANYWARP_DL_FLOAT8_E4M3FN, 8},
                    {"float8_e4m3fnuz", ANYWARP_DL_FLOAT8_E4M3FNUZ, 8}};
  nb::handle dtype_ = interned("dtype"), shape_ = interned("shape"), stride_ = interned("stride"),
             layout_ = interned("layout"), data_ptr_ = interned("data_ptr"), is_cpu_ = interned("is_cpu"),
             is_cuda_ = interned("is_cuda"), get_device_ = interned("get_device");
};

const Torch* torch_of(nb::handle array) {
  const Torch* torch = Torch::loaded();
  return torch != nullptr && torch->owns(array) ? torch : nullptr;
}

}  // namespace

std::string text_of(nb::handle value) { return nb::cast<std::string>(nb::str(value)); }

nb::object quick_empty(nb::handle like, nb::handle shape) {
  const Torch* torch = Torch::loaded();
  return torch != nullptr ? torch->quick_empty(like, shape) : nb::none();
}

nb::object quick_product(nb::handle x, nb::handle w) {
  const Torch* torch = Torch::loaded();
  return torch != nullptr ? torch->quick_product(x, w) : nb::none();
}

Tensor Views::of(nb::handle array, const char* operation, const char* name) {
  if (array.is_none()) return {};
  if (const Torch* torch = torch_of(array)) return torch->view(array, operation, name);
  nb::ndarray<nb::ro>& own = held_.emplace_back();
  if (!nb::try_cast(array, own, /*convert=*/false)) {
    fail(
        "{}: {} is a {} that cannot be read in place; it must be a PyTorch, NumPy or CuPy array of a type that anywarp "
        "takes",
        operation, name, nb::inst_name(array).c_str());
  }
  return ForeignTensor{own.data(),
                       own.device_type(),
                       own.device_id(),
                       own.dtype().code,
                       own.dtype().bits,
                       own.dtype().lanes,
                       static_cast<int>(own.ndim()),
                       own.shape_ptr(),
                       own.stride_ptr()}
      .view(operation, name);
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
  if (bytes == 0) return nullptr;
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
  return of(slow_scratch_, "anywarp", "the workspace").data();
}

void Views::require_writable(nb::handle array, const char* operation, const char* name) {
  if (array.is_none() || torch_of(array) != nullptr) return;
  nb::ndarray<> writable;
  if (!nb::try_cast(array, writable, /*convert=*/false))
    fail("{}: {} is read-only, and the operation writes it", operation, name);
}

}  // namespace anywarp::python
