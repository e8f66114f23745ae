add_library(anywarp_conformance STATIC array.cpp catalogue.cpp compare.cpp emulation.cpp epilogue.cpp guarded_tensor.cpp
            instance.cpp layers.cpp neighbours.cpp parallel.cpp product.cpp random.cpp trial.cpp)
foreach(operation IN LISTS ANYWARP_FAMILIES)
  file(GLOB sources CONFIGURE_DEPENDS ops/${operation}_*.cpp)
  list(FILTER sources EXCLUDE REGEX "/(rope_append|moe_route)[.]cpp$") # They are families of their own.
  target_sources(anywarp_conformance PRIVATE ops/${operation}.cpp ${sources})
endforeach()
target_link_libraries(anywarp_conformance PUBLIC anywarp anywarp_settings PRIVATE Eigen3::Eigen)
set_source_files_properties(catalogue.cpp PROPERTIES INCLUDE_DIRECTORIES "${ANYWARP_GENERATED}")
set_source_files_properties(emulation.cpp PROPERTIES COMPILE_DEFINITIONS ANYWARP_EMULATED=$<STREQUAL:${ANYWARP_TARGET},emulated>)

if("ANYWARP_OVERLAPS_LAUNCHES" IN_LIST ANYWARP_PLATFORM_DEFINITIONS)
  add_library(anywarp_slow_writer OBJECT)
  target_link_libraries(anywarp_slow_writer PRIVATE anywarp_settings)
  anywarp_device_sources(anywarp_slow_writer slow_writer.cu)
  target_link_libraries(anywarp_conformance PRIVATE anywarp_slow_writer)
else()
  target_sources(anywarp_conformance PRIVATE slow_writer_absent.cpp)
endif()
