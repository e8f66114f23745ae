#pragma once

// DLPack's table of C functions, which PyTorch offers from 2.10 on. Distributions' dlpack.h is older, so the parts that
// are used are laid out here, as major version 1 has them.

#include <dlpack/dlpack.h>

#include <cstdint>

namespace anywarp::python {

struct OwnedTensor {
  std::uint32_t major, minor;
  void* owner;
  void (*release)(OwnedTensor*);
  std::uint64_t flags;
  DLTensor tensor;
};

/// Each function returns 0 if it succeeds.
struct Exchange {
  std::uint32_t major, minor;
  const Exchange* earlier;
  int (*allocate)(DLTensor* like, OwnedTensor** made, void* context,
                  void (*report)(void* context, const char* kind, const char* message));
  void* unused[2];
  int (*view)(void* object, DLTensor* viewed);  // May be null.
  int (*current_stream)(DLDeviceType type, std::int32_t device, void** stream);
};

}  // namespace anywarp::python
