# An operation is a folder of kernels/. Sets ANYWARP_OPERATIONS, and lists them in operations.inc for the registries.

set(known quant_gemm quantize_weight)

if(ANYWARP_OPS)
  string(REPLACE "," ";" ANYWARP_OPERATIONS "${ANYWARP_OPS}")
else()
  set(ANYWARP_OPERATIONS ${known})
endif()

set(listing "")
foreach(operation IN LISTS ANYWARP_OPERATIONS)
  if(NOT operation IN_LIST known)
    string(REPLACE ";" ", " known "${known}")
    message(FATAL_ERROR "Unknown operation '${operation}' in ANYWARP_OPS. The operations are ${known}.")
  endif()
  string(APPEND listing "ANYWARP_OPERATION(${operation})\n")
endforeach()

set(ANYWARP_GENERATED "${PROJECT_BINARY_DIR}/generated")
file(CONFIGURE OUTPUT "${ANYWARP_GENERATED}/operations.inc" CONTENT "${listing}")
