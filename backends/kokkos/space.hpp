#pragma once

// The generic tier's view of Kokkos. It uses only what versions 3.4 to 5 share.

#include <Kokkos_Core.hpp>
#include <mutex>
#include <type_traits>

#include "backends/host/threads.hpp"
#include "backends/one_lane.hpp"
#include "core/operation.hpp"

namespace anywarp::generic {

// With a host-only Kokkos the tier takes host tensors, on a GPU platform too.
#if defined(KOKKOS_ENABLE_CUDA)
using Space = Kokkos::Cuda;
inline constexpr int lanes = 32;
#elif defined(KOKKOS_ENABLE_HIP)
using Space = Kokkos::HIP;
inline constexpr int lanes = ANYWARP_LANES;
#else
using Space = Kokkos::DefaultHostExecutionSpace;
inline constexpr int lanes = 1;
#endif

inline constexpr bool on_gpu = lanes > 1;
using Team = Kokkos::TeamPolicy<Space>::member_type;

/// Starts Kokkos on a GPU, unless it is running already. Throws if it has been finalised.
void start(Device device);

/// The instance that `stream` owns. Throws if Kokkos does not run on the stream's device.
const Space& space_of(const Stream& stream);

/// The `T` that a team's threads share, uninitialised. On a GPU it is in scratch memory. A host team is one thread,
/// which keeps it on its stack.
template <class T>
class TeamShared {
 public:
  static constexpr int scratch_bytes = on_gpu ? sizeof(T) + alignof(T) : 0;

  KOKKOS_INLINE_FUNCTION T& of([[maybe_unused]] const Team& team) {
    if constexpr (on_gpu) {
      return *static_cast<T*>(team.team_shmem().get_shmem_aligned(sizeof(T), alignof(T)));
    } else {
      return on_stack_;
    }
  }

 private:
  std::conditional_t<on_gpu, char, T> on_stack_;
};

/// A Kernel is a functor with `team_size`, `vector_length` and `scratch_bytes`.
template <class Kernel>
void launch_in(const Space& space, int teams, const Kernel& kernel) {
  static_assert(Kernel::team_size * Kernel::vector_length <= 1024, "no GPU starts a larger team");
  // Kokkos throws past this on CUDA, where its own share leaves this much of 48 KiB.
  static_assert(Kernel::scratch_bytes <= 39 * KiB, "too much level-0 scratch");
  Kokkos::TeamPolicy<Space, Kokkos::LaunchBounds<Kernel::team_size * Kernel::vector_length>> policy(
      space, teams, Kernel::team_size, Kernel::vector_length);
  policy.set_scratch_size(0, Kokkos::PerTeam(Kernel::scratch_bytes));
  // Without the hint a large functor goes through constant memory, which graph capture does not allow.
  Kokkos::parallel_for(Kokkos::Experimental::require(policy, Kokkos::Experimental::WorkItemProperty::HintLightWeight),
                       kernel);
}

template <class Kernel>
void launch(const Stream& stream, i64 teams, const Kernel& kernel) {
  if (teams > INT32_MAX) throw Error("this problem needs " + std::to_string(teams) + " teams; split it");
  if constexpr (on_gpu) {
    launch_in(space_of(stream), static_cast<int>(teams), kernel);
  } else {
    // The host's threads take the teams, since no launch by Kokkos would do: Debian's is serial, and its OpenMP back
    // end neither survives a fork nor, in 3.4, takes a launch from a second thread.
    static_assert(Kernel::team_size == 1, "a host team is one thread, as TeamShared assumes");
    host::for_each_range(teams, /*item_ns=*/2000, [&](i64 begin, i64 end) {
      Kokkos::Impl::HostThreadTeamData alone;
      for (i64 rank = begin; rank < end; ++rank) kernel(Team(alone, static_cast<int>(rank), static_cast<int>(teams)));
    });
  }
}

template <class Tag>
struct WarmUp {
  static constexpr int team_size = 1, vector_length = 1, scratch_bytes = 0;
  KOKKOS_FUNCTION void operator()(const Team& /*team*/) const {}
};

/// A variant of this tier. Its `prepare` makes one launch from the file that `Tag` is local to: Kokkos sets up each
/// translation unit on its first launch, and that cannot be captured in a graph.
template <class Tag>
Variant make_variant(const char* name) {
  Variant variant;
  variant.name = name;
  variant.runs_on = on_gpu ? Device::Kind::gpu : Device::Kind::host;
  if constexpr (on_gpu) {
    variant.prepare = [](Device device) {
      start(device);
      static std::once_flag once;
      std::call_once(once, [] { launch_in(Space(), 1, WarmUp<Tag>{}); });
    };
  }
  return variant;
}

/// `count` floats that a vector reduction adds up together.
template <int count>
struct Totals {
  float value[count] = {};

  KOKKOS_INLINE_FUNCTION Totals& operator+=(const Totals& other) {
    for (int i = 0; i < count; ++i) value[i] += other.value[i];
    return *this;
  }
};

}  // namespace anywarp::generic

template <int count>
struct Kokkos::reduction_identity<anywarp::generic::Totals<count>> {
  KOKKOS_INLINE_FUNCTION static anywarp::generic::Totals<count> sum() { return {}; }
};
