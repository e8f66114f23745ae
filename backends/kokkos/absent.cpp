// For builds with no generic tier on the GPU.

#include "core/runtime.hpp"

namespace anywarp::runtime {

std::shared_ptr<void> make_generic_instance(Device /*device*/, void* /*stream*/) { return nullptr; }

}  // namespace anywarp::runtime
