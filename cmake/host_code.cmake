# The host's threads, and ANYWARP_ISAS: the instruction sets that the CPU's native kernels are compiled for, each with a
# target anywarp_ISA. backends/cpu/isa.hpp chooses among them at run time.

if(ANYWARP_HAS_GENERIC AND NOT Kokkos_ENABLE_CUDA AND NOT Kokkos_ENABLE_HIP)
  find_package(OpenMP QUIET COMPONENTS CXX)
endif()
if(ANYWARP_BACKEND STREQUAL "host" AND NOT OpenMP_CXX_FOUND)
  message(WARNING "This compiler has no OpenMP, so the CPU's kernels will use one core. For clang, install libomp-dev.")
endif()

set(ANYWARP_ISAS "")
if(ANYWARP_BACKEND STREQUAL "host" AND CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  set(ANYWARP_ISAS avx512 avx2)
elseif(ANYWARP_BACKEND STREQUAL "host" AND CMAKE_SYSTEM_PROCESSOR STREQUAL "aarch64")
  set(ANYWARP_ISAS neon)
endif()
foreach(isa IN LISTS ANYWARP_ISAS)
  add_library(anywarp_${isa} INTERFACE)
  target_include_directories(anywarp_${isa} INTERFACE "${ANYWARP_ROOT}/backends/cpu/${isa}")
  # GCC 12 warns of its own AVX-512 headers.
  target_compile_options(anywarp_${isa} INTERFACE -ffp-contract=fast -fno-math-errno -fvisibility=hidden
                         "$<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized;-Wno-uninitialized>")
endforeach()
