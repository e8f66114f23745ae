#include "capi/foreign_tensor.hpp"

#include "core/fail.hpp"
#include "core/platform.hpp"

namespace anywarp {
namespace {

struct Values {
  const std::int64_t* first;
  int count;

  const std::int64_t* data() const { return first; }
  std::size_t size() const { return count; }
};

DType dtype_of(const ForeignTensor& tensor) {
  if (const ForeignType* type = tensor.type()) return type->dtype;
  if (tensor.code == ANYWARP_DL_FLOAT4_E2M1FN)
    fail("it is fp4 of {} x {} bits; it must be 2 x 4, with K/2 such elements in a row", tensor.lanes, tensor.bits);
  const char* kind = tensor.code == kDLFloat  ? "float"
                     : tensor.code == kDLInt  ? "int"
                     : tensor.code == kDLUInt ? "uint"
                                              : nullptr;
  fail("its type is {}; it must be one of {}",
       kind != nullptr && tensor.lanes == 1
           ? fmt::format("{}{}", kind, tensor.bits)
           : fmt::format("DLPack's code {}, of {} x {} bits", tensor.code, tensor.lanes, tensor.bits),
       list_names(foreign_types, [](const ForeignType& type) { return to_string(type.dtype); }));
}

}  // namespace

Device foreign_device(int type, int id) {
  if (type == kDLCPU || type == kDLCUDAHost || type == kDLROCMHost) return Device::host();
  const Platform& platform = build().platform;
  const bool is_amd = std::string_view(platform.architectures).substr(0, 3) == "gfx";
  if (platform.has_gpu() && (is_amd ? type == kDLROCM : type == kDLCUDA || type == kDLCUDAManaged))
    return Device::gpu(id);
  fail("it is on {}, and this anywarp is built for {}",
       type == kDLCUDA   ? "a CUDA device"
       : type == kDLROCM ? "a ROCm device"
                         : fmt::format("DLPack's device type {}", type),
       platform.cards);
}

Tensor ForeignTensor::view(std::string_view operation, std::string_view name) const {
  try {
    if (rank < 0 || (rank > 0 && shape == nullptr)) fail("it has {} dimensions, and no shape for them", rank);
    const Dims extents = Dims::of(Values{shape, rank});
    const Device device = foreign_device(device_type, device_id);
    if (strides == nullptr) return {data, dtype_of(*this), extents, device};
    return {data, dtype_of(*this), extents, Dims::of(Values{strides, rank}), device};
  } catch (const Error& error) {
    fail("{}: {} cannot be used: {}", operation, name, error.what());
  }
}

}  // namespace anywarp
