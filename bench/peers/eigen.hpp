#pragma once

#include <optional>

#include "bench/results.hpp"

namespace anywarp::bench {

/// The CPU's peer: Eigen's f32 product of the same shape, on one core. Nothing if the case has no such peer.
std::optional<Timing> time_eigen_peer(const conformance::Case& timed);

}  // namespace anywarp::bench
