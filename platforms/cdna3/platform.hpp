#pragma once

#include "core/platform.hpp"

namespace anywarp {

// The reference card is the MI300X, whose last-level cache lies behind its eight L2s.
inline constexpr Platform platform{
    /*name=*/"cdna3",
    /*cards=*/"an AMD MI300A, MI300X or MI325X",
    /*architectures=*/ANYWARP_CARDS,
    /*lanes=*/64,
    /*shared_bytes=*/64 * KiB,
    /*max_shared_bytes=*/64 * KiB,
    /*multiprocessors=*/304,
    /*cache_bytes=*/256 * MiB,
    /*has_graphs=*/true,
    /*flushes_subnormals=*/false,
    /*has_fnuz=*/true,
};

}  // namespace anywarp
