#pragma once

#include <anywarp/tensor.hpp>
#include <string_view>

namespace anywarp {

/// A tensor in DLPack's terms, whichever header spelled them.
struct ForeignTensor {
  const void* data;
  int device_type, device_id;
  int code, bits, lanes;
  int rank;
  const std::int64_t* shape;
  const std::int64_t* strides;  // Null if it is dense.

  template <class DlpackTensor>
  static ForeignTensor of(const DlpackTensor& own) {
    return {own.data != nullptr ? static_cast<char*>(own.data) + own.byte_offset : nullptr,
            own.device.device_type,
            own.device.device_id,
            own.dtype.code,
            own.dtype.bits,
            own.dtype.lanes,
            own.ndim,
            own.shape,
            own.strides};
  }

  /// Throws, in these names, for what the library has no word for.
  Tensor view(std::string_view operation, std::string_view name) const;
};

/// Throws for a device type that is not the host or this build's kind of GPU.
Device foreign_device(int type, int id);

}  // namespace anywarp
