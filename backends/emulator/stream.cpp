// The emulated card and its streams.

#include "backends/emulator/stream.hpp"

#include <charconv>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "core/fail.hpp"
#include "core/runtime.hpp"

namespace anywarp {
namespace {

struct Queue {
  std::vector<std::function<void()>>* capture = nullptr;
};

/// With few, the small cases that the emulator can afford make several waves, as large ones do on a whole card.
int emulated_multiprocessors() {
  const char* setting = std::getenv("ANYWARP_EMULATED_SMS");
  if (setting == nullptr || *setting == '\0') return build().platform.multiprocessors;
  constexpr int most = 1024;
  int count = 0;
  const char* end = setting + std::strlen(setting);
  if (std::from_chars(setting, end, count).ptr != end || count < 1 || count > most)
    fail("ANYWARP_EMULATED_SMS must be a number from 1 to {}, not \"{}\"", most, setting);
  return count;
}

}  // namespace

void emulator::enqueue(void* stream, const std::function<void()>& work) {
  const auto* queue = static_cast<Queue*>(stream);
  if (queue != nullptr && queue->capture != nullptr) {
    queue->capture->push_back(work);
  } else {
    work();
  }
}

namespace runtime {

DeviceInfo probe(int gpu) {
  if (gpu != 0) fail("gpu:{} was asked for, and the emulator has only gpu:0", gpu);
  const Platform& platform = build().platform;
  return {fmt::format("emulator of {}", platform.name),
          "emulated",
          platform.lanes,
          emulated_multiprocessors(),
          platform.max_shared_bytes,
          platform.cache_bytes,
          8192 * MiB};
}

int exchange_device(int /*gpu*/) { return 0; }
void* create_stream() { return new Queue; }
void destroy_stream(void* stream) noexcept { delete static_cast<Queue*>(stream); }

void fill_with_zeros(void* memory, std::size_t bytes, void* stream) {
  emulator::enqueue(stream, [=] { std::memset(memory, 0, bytes); });
}

void synchronize(void* stream) {
  if (stream != nullptr && static_cast<Queue*>(stream)->capture != nullptr) {
    fail("emulator: a stream was synchronised while it was being captured");
  }
}

std::function<void()> capture(void* stream, const std::function<void()>& enqueue) {
  if (!build().platform.has_graphs) fail("{} has no graphs", build().platform.name);
  if (stream == nullptr) fail("emulator: the default stream cannot be captured");
  std::vector<std::function<void()>> launches;
  const std::unique_ptr<Queue, void (*)(Queue*)> capturing(static_cast<Queue*>(stream),
                                                           [](Queue* queue) { queue->capture = nullptr; });
  capturing->capture = &launches;
  enqueue();
  return [launches] {
    for (const auto& launch : launches) launch();
  };
}

double time_seconds(void* /*stream*/, const std::function<void()>& /*enqueue*/) {
  fail("the emulator gives no times; `anywarp count` gives its counts");
}

}  // namespace runtime
}  // namespace anywarp
