# A family is one operation, or several that share their kernels. Sets ANYWARP_OPERATIONS and
# ANYWARP_FAMILIES, and lists the operations in operations.inc for the registries.

set(known quant_gemm quant_gemm_topk quantize_weight quantize_fp8 fp8_gemm fp8_gemm_contiguous fp8_gemm_masked
          fp8_to_fnuz paged_attention encoder_attention kv_append linear gated_linear add_norm rope
          rope_append causal_conv gated_delta sample moe_route moe)
set(ANYWARP_ALL_OPERATIONS ${known}) # Also those that ANYWARP_OPS leaves out.

if(ANYWARP_OPS)
  string(REPLACE "," ";" ANYWARP_OPERATIONS "${ANYWARP_OPS}")
  if("moe" IN_LIST ANYWARP_OPERATIONS AND NOT ANYWARP_COMPILE_ONLY)
    list(APPEND ANYWARP_OPERATIONS linear quant_gemm fp8_gemm) # It launches their kernels.
  endif()
  list(REMOVE_DUPLICATES ANYWARP_OPERATIONS)
else()
  set(ANYWARP_OPERATIONS ${known})
endif()
function(anywarp_family_of result)
  set(families ${ARGN})
  list(TRANSFORM families REPLACE "^quant_gemm_topk$" quant_gemm)
  list(TRANSFORM families REPLACE "^fp8_gemm_.*" fp8_gemm)
  list(TRANSFORM families REPLACE "^.*_attention$" attention)
  list(TRANSFORM families REPLACE "^gated_linear$" linear)
  set(${result} ${families} PARENT_SCOPE)
endfunction()

anywarp_family_of(ANYWARP_FAMILIES ${ANYWARP_OPERATIONS})
list(REMOVE_DUPLICATES ANYWARP_FAMILIES)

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
