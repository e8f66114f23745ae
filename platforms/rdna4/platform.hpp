#pragma once

#include "core/platform.hpp"

namespace anywarp {

// The reference card is the RX 9070 XT, with its Infinity Cache. HIP counts WGPs, which are pairs of CUs.
inline constexpr Platform platform{
    /*name=*/"rdna4",
    /*cards=*/"an AMD Radeon RX 9000 or AI PRO R9700",
    /*architectures=*/ANYWARP_CARDS,
    /*lanes=*/32,
    /*shared_bytes=*/64 * KiB,
    /*max_shared_bytes=*/64 * KiB,
    /*multiprocessors=*/32,
    /*cache_bytes=*/64 * MiB,
    /*has_graphs=*/true,
    /*flushes_subnormals=*/false,
};

}  // namespace anywarp
