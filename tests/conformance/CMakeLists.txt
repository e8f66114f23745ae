add_library(anywarp_conformance STATIC array.cpp catalogue.cpp compare.cpp emulation.cpp guarded_tensor.cpp instance.cpp
            parallel.cpp product.cpp random.cpp trial.cpp)
foreach(operation IN LISTS ANYWARP_KERNEL_FOLDERS)
  file(GLOB sources CONFIGURE_DEPENDS ops/${operation}.cpp ops/${operation}_*.cpp)
  target_sources(anywarp_conformance PRIVATE ${sources})
endforeach()
target_link_libraries(anywarp_conformance PUBLIC anywarp anywarp_settings PRIVATE Eigen3::Eigen)
set_source_files_properties(catalogue.cpp PROPERTIES INCLUDE_DIRECTORIES "${ANYWARP_GENERATED}")
set_source_files_properties(emulation.cpp PROPERTIES COMPILE_DEFINITIONS ANYWARP_EMULATED=$<STREQUAL:${ANYWARP_TARGET},emulated>)
