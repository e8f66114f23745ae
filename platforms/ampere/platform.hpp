#pragma once

#include "core/platform.hpp"

namespace anywarp {

// The reference card is the A100. sm_86 and sm_89 have the smaller shared memory.
inline constexpr Platform platform{
    /*name=*/"ampere",
    /*cards=*/"an NVIDIA Ampere or Ada card",
    /*architectures=*/ANYWARP_CARDS,
    /*lanes=*/32,
    /*shared_bytes=*/99 * KiB,
    /*max_shared_bytes=*/163 * KiB,
    /*multiprocessors=*/108,
    /*cache_bytes=*/40 * MiB,
    /*has_graphs=*/true,
    /*flushes_subnormals=*/false,
    /*has_fnuz=*/false,
    /*overlaps_launches=*/false,
    /*fp8_accumulator_bits=*/13,  // Ada's, taken to be as Hopper's.
};

}  // namespace anywarp
