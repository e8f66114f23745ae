#pragma once

// The page's larger parts, as HTML. Each is empty if it has nothing to show.

#include "bench/report/cards.hpp"

namespace anywarp::bench {

/// Speed against the problem's size, for the GEMMs, attention and the experts.
std::string curves_section(const std::vector<Card>& cards);

std::string bars_section(const std::vector<Card>& cards);

/// Of the file's sweep.
std::string heat_map(const Results& file);

}  // namespace anywarp::bench
