#pragma once

#include <cstdint>
#include <string>

namespace anywarp {

/// Where a tensor lives and where a stream runs.
struct Device {
  enum class Kind : std::uint8_t { host, gpu };

  Kind kind = Kind::host;
  int index = 0;

  static constexpr Device host() { return {}; }
  static constexpr Device gpu(int index = 0) { return {Kind::gpu, index}; }

  constexpr bool is_gpu() const { return kind == Kind::gpu; }
  friend constexpr bool operator==(Device a, Device b) { return a.kind == b.kind && a.index == b.index; }
  friend constexpr bool operator!=(Device a, Device b) { return !(a == b); }
};

/// The first GPU if the library was built for a GPU platform, else the host.
Device default_device();

std::string to_string(Device device);

}  // namespace anywarp
