anywarp_add_part(anywarp_core arguments.cpp buffer.cpp call.cpp device.cpp parameters.cpp plan.cpp selection.cpp stream.cpp tensor.cpp)
