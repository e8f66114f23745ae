#pragma once

#include "core/platform.hpp"

namespace anywarp {

// The reference card is one die of an MI250X.
inline constexpr Platform platform{
    /*name=*/"cdna2",
    /*cards=*/"an AMD MI210, MI250 or MI250X",
    /*architectures=*/ANYWARP_CARDS,
    /*lanes=*/64,
    /*shared_bytes=*/64 * KiB,
    /*max_shared_bytes=*/64 * KiB,
    /*multiprocessors=*/110,
    /*cache_bytes=*/8 * MiB,
    /*has_graphs=*/true,
    /*flushes_subnormals=*/true,
};

}  // namespace anywarp
