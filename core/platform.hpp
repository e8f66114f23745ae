#pragma once

#include <anywarp/device.hpp>
#include <cstddef>
#include <string>

namespace anywarp {

inline constexpr std::size_t KiB = 1024;
inline constexpr std::size_t MiB = 1024 * KiB;

/// What a platform declares of its cards. Each folder of platforms/ defines one.
struct Platform {
  const char* name;
  const char* cards;          // For messages.
  const char* architectures;  // As the driver names them, separated by spaces. Empty for the CPU.
  int lanes;
  std::size_t shared_bytes;      // A block's shared memory on every card of the platform.
  std::size_t max_shared_bytes;  // The same on its roomiest card.
  int multiprocessors;           // Of its reference card, which the emulator imitates.
  std::size_t cache_bytes;       // That card's last-level cache.
  bool has_graphs;
  bool flushes_subnormals;  // Whether the matrix unit reads subnormal halves as zero.
  bool has_fnuz = false;    // Whether its GEMMs take e4m3fnuz tensors.
  bool overlaps_launches = false;
  int fp8_accumulator_bits = 23;  // The fraction bits that its fp8 MMA keeps of a sum.

  constexpr bool has_gpu() const { return lanes > 1; }
};

/// What the platform's kernels are compiled to run on.
enum class Target { hardware, proxy, emulated };

struct Build {
  Platform platform;
  Target target;
  const char* compiler;    // Of the device code.
  bool stand_in_compiler;  // Whether that compiler is only the nearest to the platform's own.
  const char* version;
};

/// Defined by platforms/build.cpp.
const Build& build();

/// What was found on a device.
struct DeviceInfo {
  std::string name;
  std::string architecture;
  int lanes = 1;
  int multiprocessors = 1;
  std::size_t shared_bytes = 0;
  std::size_t cache_bytes = 0;
  std::size_t memory_bytes = 0;
};

/// Why `build` cannot run on the card `found`; empty if it can.
std::string mismatch(const Build& build, const DeviceInfo& found);

/// The device's limits. Throws if it is absent or not a card of this platform, so nothing is launched on one.
const DeviceInfo& usable_device(Device device);

const char* to_string(Target target);

}  // namespace anywarp
