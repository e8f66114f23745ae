#pragma once

#include "core/platform.hpp"

namespace anywarp {

// The reference card is the RX 7900 XTX, with its Infinity Cache. HIP counts WGPs, which are pairs of CUs.
inline constexpr Platform platform{
    /*name=*/"rdna3",
    /*cards=*/"an AMD Radeon RX 7000 or Ryzen AI Max",
    /*architectures=*/ANYWARP_CARDS,
    /*lanes=*/32,
    /*shared_bytes=*/64 * KiB,
    /*max_shared_bytes=*/64 * KiB,
    /*multiprocessors=*/48,
    /*cache_bytes=*/96 * MiB,
    /*has_graphs=*/true,
    /*flushes_subnormals=*/false,
};

}  // namespace anywarp
