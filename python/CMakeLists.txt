find_package(Python 3.9 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_core NOMINSIZE arrays.cpp dispatch.cpp flatten.cpp module.cpp plan_cache.cpp)
target_link_libraries(_core PRIVATE anywarp anywarp_settings)
# Keeps our Kokkos and our CUDA runtime apart from any others in the process.
target_link_options(_core PRIVATE -Wl,--exclude-libs,ALL)
set_target_properties(_core anywarp_command PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS _core anywarp_command DESTINATION anywarp)

# What the package tells without loading the library.
file(CONFIGURE OUTPUT _build.py CONTENT "platform = \"${ANYWARP_PLATFORM}\"\nversion = \"${PROJECT_VERSION}\"\n")
install(FILES "${CMAKE_CURRENT_BINARY_DIR}/_build.py" DESTINATION anywarp)
