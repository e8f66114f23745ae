#pragma once

#include "core/platform.hpp"

namespace anywarp {

// The reference card is the T4. The GTX 16 series is sm_75 too, but has no tensor cores, and runs their MMA slowly.
inline constexpr Platform platform{
    /*name=*/"turing",
    /*cards=*/"an NVIDIA T4 or RTX 20",
    /*architectures=*/ANYWARP_CARDS,
    /*lanes=*/32,
    /*shared_bytes=*/64 * KiB,
    /*max_shared_bytes=*/64 * KiB,
    /*multiprocessors=*/40,
    /*cache_bytes=*/4 * MiB,
    /*has_graphs=*/true,
    /*flushes_subnormals=*/false,
};

}  // namespace anywarp
