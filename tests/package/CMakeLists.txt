# A user's project. scripts/test-packages copies it out of the checkout, and builds it against an installed anywarp
# and, with ANYWARP_SOURCE, against the checkout as a subdirectory.

cmake_minimum_required(VERSION 3.22)
project(consumer LANGUAGES C CXX)

if(ANYWARP_SOURCE)
  add_subdirectory("${ANYWARP_SOURCE}" anywarp)
else()
  find_package(anywarp 0.1 REQUIRED)
endif()

enable_testing()
foreach(source c_interface.c quantised_layer.cpp)
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE anywarp::anywarp)
  add_test(NAME ${name} COMMAND ${name})
endforeach()
set_target_properties(c_interface PROPERTIES C_STANDARD 99)
set_tests_properties(quantised_layer PROPERTIES PASS_REGULAR_EXPRESSION "gives 127 63.5 -191")
