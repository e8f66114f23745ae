# ROCm's clang, or any clang with the AMDGPU target and HIP's headers, compiles the whole project. Our kernels use
# only compiler builtins, so ROCm's device libraries are not needed.

find_path(ANYWARP_ROCM_PATH include/hip/hip_runtime_api.h HINTS ENV ROCM_PATH /opt/rocm /usr NO_DEFAULT_PATH)
if(NOT CMAKE_CXX_COMPILER AND NOT DEFINED ENV{CXX})
  find_program(CMAKE_CXX_COMPILER NAMES amdclang++ clang++-20 clang++-19 clang++-18
               HINTS "${ANYWARP_ROCM_PATH}/llvm/bin" "${ANYWARP_ROCM_PATH}/bin")
endif()
if(NOT ANYWARP_ROCM_PATH OR NOT (CMAKE_CXX_COMPILER OR DEFINED ENV{CXX}))
  message(FATAL_ERROR "${ANYWARP_PLATFORM} needs HIP's headers and a clang for ${ANYWARP_ARCHITECTURES}. Install ROCm "
                      "(set ROCM_PATH if it is not in /opt/rocm), or Debian's clang-tools-19, lld-19 and libamdhip64-dev: "
                      "scripts/setup ${ANYWARP_PLATFORM} does the latter.")
endif()

set(ANYWARP_DEVICE_FLAGS -xhip --offload-arch=${ANYWARP_ARCHITECTURES} --rocm-path=${ANYWARP_ROCM_PATH} -nogpulib)
set(ANYWARP_RUNTIME_ROOT "${ANYWARP_ROCM_PATH}")
set(ANYWARP_RUNTIME_NAME amdhip64)
list(APPEND ANYWARP_PLATFORM_DEFINITIONS __HIP_PLATFORM_AMD__)
