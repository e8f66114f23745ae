#pragma once

#include <optional>

#include "bench/results.hpp"

namespace anywarp::bench {

/// The CPU's peer of `linear` and `quant_gemm`: OpenBLAS's f32 product, on as many threads as ours. There is none for
/// any other operation, where its matrices would not fit the memory, or where OpenBLAS is not installed.
std::optional<Timing> time_openblas_peer(const conformance::Case& timed);

}  // namespace anywarp::bench
