// The runtime of CUDA, HIP and CoreX, whose APIs differ in a prefix and in what isa/vendor.hpp holds.

#include "core/runtime.hpp"

#include "backends/gpu/status.hpp"
#include "core/fail.hpp"

namespace anywarp::runtime {
namespace {

AW_GPU(Stream_t) native(void* stream) { return static_cast<AW_GPU(Stream_t)>(stream); }

// A failed call also leaves its status as the thread's last error, where the host program would find it.
void forget_last_error() { static_cast<void>(AW_GPU(GetLastError)()); }

template <class Handle, class Destroy>
auto own(Handle handle, Destroy destroy) {
  return std::shared_ptr<std::remove_pointer_t<Handle>>(handle, [destroy](Handle h) { static_cast<void>(destroy(h)); });
}

auto create_event() {
  AW_GPU(Event_t) event = nullptr;
  check(AW_GPU(EventCreate)(&event), "creating an event");
  return own(event, AW_GPU(EventDestroy));
}

bool is_mapped(const void* pointer) {
  vendor::PointerAttributes attributes{};
  if (AW_GPU(PointerGetAttributes)(&attributes, pointer) != AW_GPU(Success)) {
    forget_last_error();
    return false;
  }
  return attributes.devicePointer != nullptr;
}

}  // namespace

void check(AW_GPU(Error_t) status, const char* doing) {
  if (status == AW_GPU(Success)) return;
  forget_last_error();
  fail("{} failed while {}: {}", vendor::name, doing, AW_GPU(GetErrorString)(status));
}

void bind_context() {
  int gpu = 0;
  check(AW_GPU(GetDevice)(&gpu), "reading the current device");
  check(AW_GPU(SetDevice)(gpu), "binding the device's context to this thread");
}

DeviceInfo probe(int gpu) {
  const Platform& platform = build().platform;
  int count = 0;
  const auto status = AW_GPU(GetDeviceCount)(&count);
  if (status != AW_GPU(Success) || count == 0) {
    forget_last_error();
    fail("found no usable GPU ({} says: {}); this build is for {} and needs {} with a working driver", vendor::name,
         AW_GPU(GetErrorString)(status), platform.name, platform.cards);
  }
  if (gpu < 0 || gpu >= count) fail("gpu:{} was asked for, and this machine has gpu:0 to gpu:{}", gpu, count - 1);

  vendor::Properties properties{};
  check(AW_GPU(GetDeviceProperties)(&properties, gpu), "reading the device's properties");
  DeviceInfo found;
  found.name = properties.name;
  found.architecture = vendor::architecture(properties);
  found.lanes = properties.warpSize;
  found.multiprocessors = properties.multiProcessorCount;
  found.shared_bytes = vendor::shared_bytes(properties);
  found.cache_bytes = vendor::cache_bytes(properties, platform.cache_bytes);
  found.memory_bytes = properties.totalGlobalMem;
  return found;
}

int exchange_device(int gpu) {
  int previous = 0;
  check(AW_GPU(GetDevice)(&previous), "reading the current device");
  if (previous != gpu) check(AW_GPU(SetDevice)(gpu), "selecting a device");
  return previous;
}

void* allocate(std::size_t bytes) {
  void* memory = nullptr;
  const auto status = AW_GPU(Malloc)(&memory, bytes);
  if (status == AW_GPU(ErrorMemoryAllocation)) {
    forget_last_error();
    return nullptr;
  }
  check(status, "allocating memory");
  return memory;
}

void release(void* memory) noexcept { static_cast<void>(AW_GPU(Free)(memory)); }

std::size_t free_bytes() {
  std::size_t free = 0;
  std::size_t total = 0;
  check(AW_GPU(MemGetInfo)(&free, &total), "reading the free memory");
  return free;
}

void copy(void* to, const void* from, std::size_t bytes) {
  check(AW_GPU(Memcpy)(to, from, bytes, AW_GPU(MemcpyDefault)), "copying memory");
  // A copy from pageable memory may return once it is staged, and our streams do not wait for the default one.
  synchronize(nullptr);
}

void fill_with_zeros(void* memory, std::size_t bytes, void* stream) {
  check(AW_GPU(MemsetAsync)(memory, 0, bytes, native(stream)), "zeroing memory");
}

bool can_access(const void* pointer) {
  if (is_mapped(pointer)) return true;
  bind_context();
  return is_mapped(pointer);
}

void* create_stream() {
  AW_GPU(Stream_t) stream = nullptr;
  check(AW_GPU(StreamCreateWithFlags)(&stream, AW_GPU(StreamNonBlocking)), "creating a stream");
  return stream;
}

void destroy_stream(void* stream) noexcept { static_cast<void>(AW_GPU(StreamDestroy)(native(stream))); }

void synchronize(void* stream) { check(AW_GPU(StreamSynchronize)(native(stream)), "running a stream's work"); }

#if AW_GPU_HAS_GRAPHS
std::function<void()> capture(void* stream, const std::function<void()>& enqueue) {
  check(AW_GPU(StreamBeginCapture)(native(stream), AW_GPU(StreamCaptureModeThreadLocal)), "starting a capture");
  AW_GPU(Graph_t) graph = nullptr;
  try {
    enqueue();
  } catch (...) {
    if (AW_GPU(StreamEndCapture)(native(stream), &graph) == AW_GPU(Success)) own(graph, AW_GPU(GraphDestroy));
    forget_last_error();
    throw;
  }
  check(AW_GPU(StreamEndCapture)(native(stream), &graph), "ending a capture");
  const auto owned_graph = own(graph, AW_GPU(GraphDestroy));
  AW_GPU(GraphExec_t) executable = nullptr;
  check(AW_GPU(GraphInstantiateWithFlags)(&executable, graph, 0), "instantiating a graph");
  return [stream, owned = own(executable, AW_GPU(GraphExecDestroy))] {
    check(AW_GPU(GraphLaunch)(owned.get(), native(stream)), "replaying a graph");
  };
}
#else
std::function<void()> capture(void* /*stream*/, const std::function<void()>& /*enqueue*/) {
  fail("{} has no graphs", build().platform.name);
}
#endif

double time_seconds(void* stream, const std::function<void()>& enqueue) {
  const auto start = create_event();
  const auto stop = create_event();
  check(AW_GPU(EventRecord)(start.get(), native(stream)), "recording an event");
  enqueue();
  check(AW_GPU(EventRecord)(stop.get(), native(stream)), "recording an event");
  check(AW_GPU(EventSynchronize)(stop.get()), "running the timed work");
  float milliseconds = 0;
  check(AW_GPU(EventElapsedTime)(&milliseconds, start.get(), stop.get()), "reading the events' times");
  return milliseconds * 1e-3;
}

}  // namespace anywarp::runtime
