#include <anywarp/buffer.hpp>
#include <cstring>
#include <new>

#include "core/fail.hpp"
#include "core/runtime.hpp"

namespace anywarp {
namespace {

constexpr std::align_val_t host_alignment{256};

[[noreturn]] void out_of_memory(Device device, std::size_t needed, std::size_t available) {
  fail("out of memory on {}: {} bytes ({:.1f} MiB) are needed, and at most {} ({:.1f} MiB) are free", to_string(device),
       needed, static_cast<double>(needed) / MiB, available, static_cast<double>(available) / MiB);
}

void* allocate(Device device, std::size_t bytes) {
  const std::size_t installed = usable_device(device).memory_bytes;
  if (bytes == 0) return nullptr;
  if (device.is_gpu()) {
    const runtime::DeviceScope scope(device);
    void* memory = runtime::allocate(bytes);
    if (memory == nullptr) out_of_memory(device, bytes, runtime::free_bytes());
    return memory;
  }
  // Linux may grant more than it has, and kill the process when the pages are touched.
  void* memory = bytes <= installed ? operator new(bytes, host_alignment, std::nothrow) : nullptr;
  if (memory == nullptr) out_of_memory(device, bytes, installed);
  return memory;
}

char* checked_range(const Buffer& buffer, std::size_t bytes, std::size_t offset) {
  if (offset > buffer.bytes() || bytes > buffer.bytes() - offset) {
    fail("buffer: {} bytes at offset {} do not fit in its {} bytes", bytes, offset, buffer.bytes());
  }
  return static_cast<char*>(buffer.data()) + offset;
}

void copy(Device device, void* to, const void* from, std::size_t bytes) {
  if (bytes == 0) return;
  if (device.is_gpu()) {
    const runtime::DeviceScope scope(device);
    runtime::copy(to, from, bytes);
  } else {
    std::memcpy(to, from, bytes);
  }
}

}  // namespace

Buffer::Buffer(Device device, std::size_t bytes) : memory_(allocate(device, bytes), Release{device}), bytes_(bytes) {}

void Buffer::Release::operator()(void* memory) const {
  if (device.is_gpu()) {
    runtime::release(memory);
  } else {
    operator delete(memory, host_alignment);
  }
}

// NOLINTNEXTLINE(readability-make-member-function-const): it changes the contents.
void Buffer::upload(const void* host, std::size_t bytes, std::size_t offset) {
  copy(device(), checked_range(*this, bytes, offset), host, bytes);
}

void Buffer::download(void* host, std::size_t bytes, std::size_t offset) const {
  copy(device(), host, checked_range(*this, bytes, offset), bytes);
}

}  // namespace anywarp
