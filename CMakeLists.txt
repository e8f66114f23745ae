cmake_minimum_required(VERSION 3.22)

set(platform cpu)
if(SKBUILD AND DEFINED ENV{ANYWARP_PLATFORM})
  set(platform "$ENV{ANYWARP_PLATFORM}")
elseif(SKBUILD) # pip builds for this machine's GPU.
  execute_process(COMMAND bash -c "source scripts/lib/common.sh && detect_platform" OUTPUT_VARIABLE platform
                  WORKING_DIRECTORY "${CMAKE_CURRENT_LIST_DIR}" OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
endif()
string(COMPARE EQUAL "${CMAKE_SOURCE_DIR}" "${CMAKE_CURRENT_SOURCE_DIR}" top_level)

set(ANYWARP_PLATFORM ${platform} CACHE STRING "The folder of platforms/ to build for")
set(ANYWARP_TARGET hardware CACHE STRING "What runs the kernels: hardware, proxy (an NVIDIA GPU) or emulated")
set(ANYWARP_CHIPS "" CACHE STRING "The platform's chips to build for, as the driver names them; empty for all")
set(ANYWARP_OPS "" CACHE STRING "The operations to build; empty for all")
set(ANYWARP_GENERIC AUTO CACHE STRING "Build the Kokkos tier: ON, OFF, or AUTO for wherever Kokkos is found")
option(ANYWARP_TOOLS "Build the anywarp command, the tests and the examples" ${top_level})
option(ANYWARP_MARCH_NATIVE "In emulated builds, use every instruction of the processor that builds it" ON)
option(ANYWARP_SANITIZE "Build the library and its kernels with ASan and UBSan" OFF)
option(ANYWARP_RACECHECK "On hopper, signal barriers in the slower way that compute-sanitizer's racecheck follows" OFF)
option(ANYWARP_WERROR "Treat warnings as errors" OFF)
option(ANYWARP_COMPILE_ONLY "Leave out the operations that those of ANYWARP_OPS need only to link" OFF)

# These choose the compilers, so they come before the project.
include(cmake/platform.cmake)

project(anywarp VERSION 0.1.0 LANGUAGES CXX)

include(GNUInstallDirs)
include(cmake/settings.cmake)
include(cmake/device_code.cmake)
include(cmake/kokkos.cmake)
include(cmake/host_code.cmake)
include(cmake/operations.cmake)
include(cmake/tuning.cmake)

add_subdirectory(core)
add_subdirectory(platforms)
add_subdirectory(backends)
add_subdirectory(kernels)
add_subdirectory(capi)
include(cmake/library.cmake)

if(ANYWARP_TOOLS)
  enable_testing()
  find_package(Eigen3 3.4 REQUIRED NO_MODULE)
  add_subdirectory(tests)
  add_subdirectory(bench)
  add_subdirectory(cli)
  add_subdirectory(examples)
endif()
if(SKBUILD)
  add_subdirectory(python)
endif()
