anywarp_add_part(anywarp_platform build.cpp)
target_link_libraries(anywarp_platform PRIVATE anywarp_backend)
target_compile_definitions(anywarp_platform PRIVATE
  ANYWARP_TARGET=${ANYWARP_TARGET}
  ANYWARP_DEVICE_COMPILER="${ANYWARP_DEVICE_COMPILER}"
  ANYWARP_STAND_IN_COMPILER=${ANYWARP_STAND_IN_COMPILER}
  ANYWARP_VERSION="${PROJECT_VERSION}")
target_include_directories(anywarp_platform PRIVATE "${ANYWARP_GENERATED}")
