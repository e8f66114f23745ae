#include "capi/foreign_tensor.hpp"

#include <anywarp/anywarp.h>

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
  constexpr std::pair<int, DType> known[] = {{kDLFloat, DType::f16},
                                             {kDLBfloat, DType::bf16},
                                             {kDLFloat, DType::f32},
                                             {kDLInt, DType::i8},
                                             {kDLUInt, DType::u8},
                                             {kDLInt, DType::i32},
                                             {ANYWARP_DL_FLOAT8_E4M3FN, DType::fp8},
                                             {ANYWARP_DL_FLOAT8_E4M3FNUZ, DType::fp8_fnuz}};
  for (const auto& [code, dtype] : known) {
    if (tensor.code == code && tensor.bits == 8 * size_of(dtype) && tensor.lanes == 1) return dtype;
  }
  const char* kind = tensor.code == kDLFloat  ? "float"
                     : tensor.code == kDLInt  ? "int"
                     : tensor.code == kDLUInt ? "uint"
                                              : nullptr;
  fail("its type is {}; it must be one of f16, bf16, f32, i8, u8, i32, fp8, fp8_fnuz",
       kind != nullptr && tensor.lanes == 1
           ? fmt::format("{}{}", kind, tensor.bits)
           : fmt::format("DLPack's code {}, of {} x {} bits", tensor.code, tensor.lanes, tensor.bits));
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
