#pragma once

#include "core/platform.hpp"

namespace anywarp {

// No GPU: the generic tier alone, on whichever host backend Kokkos has.
inline constexpr Platform platform{
    /*name=*/"cpu",
    /*cards=*/"a CPU",
    /*architectures=*/"",
    /*lanes=*/1,
    /*shared_bytes=*/0,
    /*max_shared_bytes=*/0,
    /*multiprocessors=*/1,
    /*cache_bytes=*/0,
    /*has_graphs=*/false,
    /*flushes_subnormals=*/false,
};

}  // namespace anywarp
