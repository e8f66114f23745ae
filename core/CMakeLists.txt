anywarp_add_part(anywarp_core arguments.cpp buffer.cpp call.cpp device.cpp files.cpp json.cpp parameters.cpp plan.cpp
                 rules.cpp selection.cpp stream.cpp tensor.cpp)
target_link_libraries(anywarp_core PRIVATE anywarp_json)
anywarp_add_public_headers("${CMAKE_CURRENT_SOURCE_DIR}/include")
