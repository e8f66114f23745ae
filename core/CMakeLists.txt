anywarp_add_part(anywarp_core arguments.cpp buffer.cpp call.cpp device.cpp files.cpp json.cpp locks.cpp parameters.cpp
                 plan.cpp rules.cpp selection.cpp stream.cpp tensor.cpp)
target_link_libraries(anywarp_core PRIVATE anywarp_json)
set_source_files_properties(json.cpp rules.cpp PROPERTIES COMPILE_OPTIONS -O1) # Half the time to compile.
set_source_files_properties(rules.cpp PROPERTIES INCLUDE_DIRECTORIES "${ANYWARP_GENERATED}")
anywarp_add_public_headers("${CMAKE_CURRENT_SOURCE_DIR}/include")
