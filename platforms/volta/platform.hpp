#pragma once

#include "core/platform.hpp"

namespace anywarp {

// Shared memory past 48 KiB is granted on request, which the launcher makes.
inline constexpr Platform platform{
    /*name=*/"volta",
    /*cards=*/"an NVIDIA V100",
    /*architectures=*/ANYWARP_CARDS,
    /*lanes=*/32,
    /*shared_bytes=*/96 * KiB,
    /*max_shared_bytes=*/96 * KiB,
    /*multiprocessors=*/80,
    /*cache_bytes=*/6 * MiB,
    /*has_graphs=*/true,
    /*flushes_subnormals=*/false,
};

}  // namespace anywarp
