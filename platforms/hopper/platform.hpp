#pragma once

#include "core/platform.hpp"

namespace anywarp {

// The reference card is the H100 SXM.
inline constexpr Platform platform{
    /*name=*/"hopper",
    /*cards=*/"an NVIDIA H100 or H200",
    /*architectures=*/ANYWARP_CARDS,
    /*lanes=*/32,
    /*shared_bytes=*/227 * KiB,
    /*max_shared_bytes=*/227 * KiB,
    /*multiprocessors=*/132,
    /*cache_bytes=*/50 * MiB,
    /*has_graphs=*/true,
    /*flushes_subnormals=*/false,
    /*has_fnuz=*/false,
    /*overlaps_launches=*/true,
    /*fp8_accumulator_bits=*/13,
};

}  // namespace anywarp
