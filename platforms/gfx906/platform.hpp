#pragma once

#include "core/platform.hpp"

namespace anywarp {

// The reference card is the MI50.
inline constexpr Platform platform{
    /*name=*/"gfx906",
    /*cards=*/"an AMD MI50, MI60 or Radeon VII",
    /*architectures=*/ANYWARP_CARDS,
    /*lanes=*/64,
    /*shared_bytes=*/64 * KiB,
    /*max_shared_bytes=*/64 * KiB,
    /*multiprocessors=*/60,
    /*cache_bytes=*/4 * MiB,
    /*has_graphs=*/true,
    /*flushes_subnormals=*/true,  // gfx90a's dot product does, and this is taken to be the same.
};

}  // namespace anywarp
