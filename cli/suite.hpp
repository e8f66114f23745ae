#pragma once

// What the commands that run cases share.

#include "bench/results.hpp"
#include "cli/commands.hpp"

namespace anywarp::cli {

/// Those that `options` asks for. Throws, saying why, if there are none.
std::vector<conformance::Case> chosen_cases(std::vector<conformance::Case> cases, const SuiteOptions& options);

std::vector<const Variant*> chosen_variants(const Operation& operation, const SuiteOptions& options);

/// Whether it is its tier's best for this call on the default device, or the options ask for it.
bool is_wanted(const Variant& variant, const Call& call, const SuiteOptions& options);

/// Empty results for this device. Throws now if they could not be saved later.
bench::Results begin_results(const SuiteOptions& options);

/// Saves them if asked to, and returns the exit status.
int finish_results(bench::Results results, const SuiteOptions& options);

/// With `append`, into what the file holds at that moment, which other runs may have added to.
void save_results(bench::Results results, const SuiteOptions& options);

/// Throws if a case is too large for this machine.
void require_room(const conformance::Case& timed);

}  // namespace anywarp::cli
