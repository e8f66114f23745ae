#pragma once

#include "backends/gpu/cuda_api.hpp"

#define AW_GPU_HAS_GRAPHS 1
// Lets a kernel take the address of its argument, as the copy engine's descriptors need.
#define AW_KERNEL_ARGUMENT __grid_constant__

namespace anywarp::vendor {

inline constexpr const char* name = "CUDA";

inline std::string architecture(const Properties& device) {
  return "sm_" + std::to_string(device.major * 10 + device.minor);
}

}  // namespace anywarp::vendor
