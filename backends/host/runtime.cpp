// The runtime of a platform with no GPU. `probe` comes before every other call, so only it can be reached.

#include "core/runtime.hpp"

#include "core/fail.hpp"

namespace anywarp::runtime {
namespace {

[[noreturn]] void no_gpu() {
  fail("this build is for the {} platform and has no GPU; build for a GPU platform to use one", build().platform.name);
}

}  // namespace

DeviceInfo probe(int /*gpu*/) { no_gpu(); }
int exchange_device(int /*gpu*/) { no_gpu(); }
void* allocate(std::size_t /*bytes*/) { no_gpu(); }
void release(void* /*memory*/) noexcept {}
std::size_t free_bytes() { no_gpu(); }
void copy(void* /*to*/, const void* /*from*/, std::size_t /*bytes*/) { no_gpu(); }
void fill_with_zeros(void* /*memory*/, std::size_t /*bytes*/, void* /*stream*/) { no_gpu(); }
bool can_access(const void* /*pointer*/) { no_gpu(); }
void* create_stream() { no_gpu(); }
void destroy_stream(void* /*stream*/) noexcept {}
void synchronize(void* /*stream*/) { no_gpu(); }
std::function<void()> capture(void* /*stream*/, const std::function<void()>& /*enqueue*/) { no_gpu(); }
double time_seconds(void* /*stream*/, const std::function<void()>& /*enqueue*/) { no_gpu(); }

}  // namespace anywarp::runtime
