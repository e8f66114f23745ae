#pragma once

#include <string_view>

#include "tests/conformance/case.hpp"

namespace anywarp::conformance {

/// `operation` is a name, or empty for all.
std::vector<Case> cases_to_check(std::string_view operation, Suite suite);
std::vector<Case> cases_to_time(std::string_view operation, Suite suite);

/// A benchmark case from text such as "m=1,n=4096,k=4096". With no `operation`, the first whose keys those are.
Case case_of_shape(std::string_view operation, std::string_view shape);

/// The same from sizes, which may include the optional ones of that operation's family.
Case case_of_sizes(std::string_view operation, const std::map<std::string, i64>& sizes);

}  // namespace anywarp::conformance
