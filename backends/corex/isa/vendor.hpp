#pragma once

#include "backends/gpu/cuda_api.hpp"

// Capture is reported to hang the card.
#define AW_GPU_HAS_GRAPHS 0
#define AW_KERNEL_ARGUMENT

namespace anywarp::vendor {

inline constexpr const char* name = "CoreX";

/// By name, since Iluvatar's cards report compute capabilities that belong to NVIDIA's.
inline std::string architecture(const Properties& device) {
  return std::string(device.name).find("BI-V100") != std::string::npos ? "ivcore10" : "not ivcore10";
}

}  // namespace anywarp::vendor
