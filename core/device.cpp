#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <map>
#include <thread>

#include "core/fail.hpp"
#include "core/locks.hpp"
#include "core/runtime.hpp"

namespace anywarp {
namespace {

std::string processor_name() {
  std::ifstream cpuinfo("/proc/cpuinfo");
  for (std::string line; std::getline(cpuinfo, line);) {
    const std::size_t colon = line.find(": ");
    if (line.rfind("model name", 0) == 0 && colon != std::string::npos) return line.substr(colon + 2);
  }
  return "CPU";
}

// sysconf reports the sum over a package's chiplets, or nothing on Arm; sysfs gives what one core sees.
std::size_t last_level_cache_bytes() {
  std::size_t largest = 0;
  for (int level = 0; level < 5; ++level) {
    std::size_t kib = 0;
    std::ifstream(fmt::format("/sys/devices/system/cpu/cpu0/cache/index{}/size", level)) >> kib;
    largest = std::max(largest, kib * KiB);
  }
  return largest > 0 ? largest : 32 * MiB;
}

DeviceInfo probe_host() {
  DeviceInfo host;
  host.name = processor_name();
  host.architecture = "host";
  host.multiprocessors = static_cast<int>(std::max(1U, std::thread::hardware_concurrency()));
  host.cache_bytes = last_level_cache_bytes();
  host.memory_bytes = static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
  return host;
}

DeviceInfo probe_usable_gpu(int index) {
  DeviceInfo found = runtime::probe(index);
  if (const std::string reason = mismatch(build(), found); !reason.empty()) throw Error(reason);
  // A stand-in card must not lend the platform room that its own cards may lack.
  if (build().target == Target::proxy) found.shared_bytes = build().platform.shared_bytes;
  return found;
}

}  // namespace

Device default_device() { return build().platform.has_gpu() ? Device::gpu() : Device::host(); }

std::string to_string(Device device) { return device.is_gpu() ? fmt::format("gpu:{}", device.index) : "the host"; }

const char* to_string(Target target) {
  switch (target) {
    case Target::hardware: return "hardware";
    case Target::proxy: return "proxy";
    case Target::emulated: return "emulated";
  }
  return "unknown";
}

std::string mismatch(const Build& build, const DeviceInfo& found) {
  const Platform& platform = build.platform;
  const std::string accepted = fmt::format(" {} ", platform.architectures);
  if (build.target == Target::hardware && accepted.find(" " + found.architecture + " ") == std::string::npos) {
    return fmt::format("found {} ({}); this build is for {} and needs {} ({})", found.name, found.architecture,
                       platform.name, platform.cards, platform.architectures);
  }
  if (found.lanes != platform.lanes) {
    return fmt::format("found {} with {} lanes a warp; this build for {} was compiled for {}", found.name, found.lanes,
                       platform.name, platform.lanes);
  }
  if (found.shared_bytes < platform.shared_bytes) {
    return fmt::format("found {} with {} bytes of shared memory a block; this build for {} needs {}", found.name,
                       found.shared_bytes, platform.name, platform.shared_bytes);
  }
  return {};
}

const DeviceInfo& usable_device(Device device) {
  const auto lock = take(Lock::devices);
  if (!device.is_gpu()) {
    static const DeviceInfo host = probe_host();
    return host;
  }
  static std::map<int, DeviceInfo> gpus;
  auto known = gpus.find(device.index);
  if (known == gpus.end()) known = gpus.emplace(device.index, probe_usable_gpu(device.index)).first;
  return known->second;
}

std::atomic<bool>& runtime::launches_overlap() {
  static std::atomic<bool> overlap = [] {
    const char* setting = std::getenv("ANYWARP_DEPENDENT_LAUNCH");
    return setting == nullptr || std::string_view(setting) != "0";
  }();
  return overlap;
}

runtime::DeviceScope::DeviceScope(Device device) {
  if (!device.is_gpu()) return;
  const int previous = exchange_device(device.index);
  if (previous != device.index) restore_ = previous;
}

runtime::DeviceScope::~DeviceScope() {
  try {
    if (restore_ >= 0) exchange_device(restore_);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
    // A device that fails here fails the next call too, which can report it.
  }
}

}  // namespace anywarp
