#pragma once

#include "core/platform.hpp"

namespace anywarp {

// The reference card is the RTX 5090. sm_100 and sm_103 have the larger shared memory.
inline constexpr Platform platform{
    /*name=*/"blackwell",
    /*cards=*/"an NVIDIA RTX 50, DGX Spark, B200 or B300",
    /*architectures=*/ANYWARP_CARDS,
    /*lanes=*/32,
    /*shared_bytes=*/99 * KiB,
    /*max_shared_bytes=*/227 * KiB,
    /*multiprocessors=*/170,
    /*cache_bytes=*/96 * MiB,
    /*has_graphs=*/true,
    /*flushes_subnormals=*/false,
    /*has_fnuz=*/false,
    /*overlaps_launches=*/true,
    /*fp8_accumulator_bits=*/13,  // Taken to be no better than Hopper's.
};

}  // namespace anywarp
