#include <anywarp/error.hpp>

#include "tests/conformance/slow_writer.hpp"

namespace anywarp::conformance {

void enqueue_slow_writer(const Stream& /*stream*/, const std::vector<LateCopy>& /*copies*/) {
  throw Error("launches do not overlap on this platform");
}

}  // namespace anywarp::conformance
