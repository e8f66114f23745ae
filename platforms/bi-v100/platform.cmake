set(ANYWARP_BACKEND corex)
set(ANYWARP_PRIMITIVES fma)
set(ANYWARP_ARCHITECTURES ivcore10)

# Reports of the lane count disagree, so it is a setting, and start-up compares it with the device's.
if(ANYWARP_TARGET STREQUAL "proxy")
  set(ANYWARP_LANES 32)
else()
  set(ANYWARP_LANES 64 CACHE STRING "Lanes in a warp of the BI-V100: 32 or 64")
endif()
if(NOT ANYWARP_LANES MATCHES "^(32|64)$")
  message(FATAL_ERROR "ANYWARP_LANES is '${ANYWARP_LANES}'; it must be 32 or 64.")
endif()
set(ANYWARP_PLATFORM_DEFINITIONS ANYWARP_LANES=${ANYWARP_LANES})
