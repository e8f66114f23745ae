#pragma once

#include "core/platform.hpp"

namespace anywarp {

// As its users report it, unconfirmed: their scripts assume 32 lanes and 48 KiB, while queries on the card give 64
// and 128 KiB. The size of the cache is a guess, which only the emulator reports.
inline constexpr Platform platform{
    /*name=*/"bi-v100",
    /*cards=*/"an Iluvatar BI-V100",
    /*architectures=*/ANYWARP_CARDS,
    /*lanes=*/ANYWARP_LANES,
    /*shared_bytes=*/48 * KiB,
    /*max_shared_bytes=*/128 * KiB,
    /*multiprocessors=*/16,
    /*cache_bytes=*/16 * MiB,
    /*has_graphs=*/false,
    /*flushes_subnormals=*/false,
};

}  // namespace anywarp
