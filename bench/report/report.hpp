#pragma once

#include "bench/report/table.hpp"
#include "bench/results.hpp"

namespace anywarp::bench {

/// Operation × platform × tier: the best evidence, the cases passed, the worst error, and the reason for each gap.
Table correctness_matrix(const std::vector<Results>& files);

/// One row a case: the selected variant, each tier's best and the fastest peer.
Table comparison(const Results& results);

/// One row a timing.
Table timing_table(const Results& results);

/// The figures by which users judge an operation, one table for each set of them.
std::vector<Table> measure_tables(const Results& results);

/// One row a variant, with every failure as a note.
Table check_table(const Results& results);

}  // namespace anywarp::bench
