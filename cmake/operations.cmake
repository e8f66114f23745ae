# A folder of kernels/ holds one operation, or several that share their kernels. Sets ANYWARP_OPERATIONS and
# ANYWARP_KERNEL_FOLDERS, and lists the operations in operations.inc for the registries.

set(known quant_gemm quantize_weight quantize_fp8 fp8_gemm fp8_gemm_contiguous fp8_gemm_masked fp8_to_fnuz
          paged_attention encoder_attention kv_append linear gated_linear add_norm rope)

if(ANYWARP_OPS)
  string(REPLACE "," ";" ANYWARP_OPERATIONS "${ANYWARP_OPS}")
  list(REMOVE_DUPLICATES ANYWARP_OPERATIONS)
else()
  set(ANYWARP_OPERATIONS ${known})
endif()
list(TRANSFORM ANYWARP_OPERATIONS REPLACE "^fp8_gemm_.*" fp8_gemm OUTPUT_VARIABLE ANYWARP_KERNEL_FOLDERS)
list(TRANSFORM ANYWARP_KERNEL_FOLDERS REPLACE "^.*_attention$" attention)
list(TRANSFORM ANYWARP_KERNEL_FOLDERS REPLACE "^gated_linear$" linear)
list(REMOVE_DUPLICATES ANYWARP_KERNEL_FOLDERS)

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
