// For builds with ANYWARP_GENERIC=OFF.

#include "core/runtime.hpp"

namespace anywarp::runtime {

std::shared_ptr<void> make_generic_instance(Device /*device*/, void* /*stream*/) { return nullptr; }
int generic_host_threads() { return 0; }

}  // namespace anywarp::runtime
