#pragma once

#include "isa/simt.hpp"
#include "platform.hpp"

namespace anywarp::tile {

template <class Kernel, int bytes>
struct WithSharedBytes {
  static constexpr int shared_bytes = bytes;
};

/// Under PDL, blocks go to whichever SMs the kernel before leaves first, so a grid that does not fill the card crowds
/// into some of them. This launch asks for so much shared memory that no SM can hold over `most_resident`.
template <class Kernel, class Arguments>
void launch_evenly(const Stream& stream, i64 blocks, [[maybe_unused]] i64 most_resident, const Arguments& arguments) {
#if defined(ANYWARP_OVERLAPS_LAUNCHES) && defined(__CUDACC__)
  if (blocks <= vendor::max_blocks(Kernel::threads)) {
    constexpr int all_bytes = platform.shared_bytes + KiB;  // Each block takes a KiB more than it asks for.
    using Largest = WithSharedBytes<Kernel, greater(+Kernel::shared_bytes, all_bytes / 2)>;
    const auto* kernel = reinterpret_cast<const void*>(&simt::entry<Kernel, Arguments>);
    simt::allow_shared_memory<Largest, Arguments>(kernel, stream.device().index);
    const auto bytes = static_cast<int>(greater<i64>(Kernel::shared_bytes, all_bytes / (most_resident + 1)));
    return simt::start(kernel, stream, blocks, Kernel::threads, bytes, &arguments);
  }
#endif
  simt::launch<Kernel>(stream, blocks, arguments);
}

}  // namespace anywarp::tile
