#include "tests/conformance/catalogue.hpp"

#include <algorithm>
#include <charconv>

#include "core/fail.hpp"
#include "kernels/registry.hpp"
#include "tests/conformance/neighbours.hpp"

namespace anywarp::conformance {

#define ANYWARP_OPERATION(name) Family name##_family();
#include "operations.inc"
#undef ANYWARP_OPERATION

namespace {

std::vector<Family> families(std::string_view operation) {
  if (!operation.empty()) find_operation(operation);
  std::vector<Family> found;
#define ANYWARP_OPERATION(name) \
  if (operation.empty() || operation == #name) found.push_back(name##_family());
#include "operations.inc"
#undef ANYWARP_OPERATION
  return found;
}

template <class Wanted>
std::vector<Case> cases_where(std::string_view operation, Wanted wanted) {
  std::vector<Case> cases;
  for (const Family& family : families(operation)) {
    std::copy_if(family.cases.begin(), family.cases.end(), std::back_inserter(cases), wanted);
  }
  return cases;
}

std::map<std::string, i64> parse_shape(std::string_view text) {
  std::map<std::string, i64> sizes;
  for (std::size_t start = 0; start <= text.size();) {
    const std::string_view item = text.substr(start, text.find(',', start) - start);
    const std::size_t equals = item.find('=');
    const char* end = item.data() + item.size();
    i64 size = 0;
    if (equals == std::string_view::npos || std::from_chars(item.data() + equals + 1, end, size).ptr != end ||
        size < 1 || size > Tensor::max_extent) {
      fail("shape: \"{}\" must be a name and a size from 1 to {}, as in m=1,n=4096,k=4096", item, Tensor::max_extent);
    }
    if (!sizes.emplace(item.substr(0, equals), size).second) fail("shape: {} is given twice", item.substr(0, equals));
    start += item.size() + 1;
  }
  return sizes;
}

}  // namespace

std::vector<Case> cases_to_check(std::string_view operation, Suite suite) {
  return cases_where(operation,
                     [&](const Case& c) { return suite == Suite::full || (c.suite == suite && !c.timed()); });
}

std::vector<Case> cases_to_time(std::string_view operation, Suite suite) {
  if (suite != Suite::near) return cases_where(operation, [&](const Case& c) { return c.timed() && c.suite == suite; });
  std::vector<Case> cases;
  for (const Family& family : families(operation)) {
    for (Case& near : neighbours_of(family)) cases.push_back(std::move(near));
  }
  return cases;
}

Case case_of_sizes(std::string_view operation, const std::map<std::string, i64>& sizes) {
  return families(operation).front().benchmark(sizes);
}

Case case_of_shape(std::string_view operation, std::string_view shape) {
  const std::map<std::string, i64> sizes = parse_shape(shape);
  std::string accepted;
  for (const Family& family : families(operation)) {
    const auto& keys = family.shape_keys;
    if (keys.empty()) continue;
    if (keys.size() == sizes.size() &&
        std::all_of(keys.begin(), keys.end(), [&](const std::string& key) { return sizes.count(key) > 0; })) {
      return family.benchmark(sizes);
    }
    accepted += fmt::format("; {} takes {}", family.cases.front().operation->name,
                            list_names(keys, [](const std::string& key) { return key; }));
  }
  fail("shape: \"{}\" has the wrong names{}", shape, accepted);
}

}  // namespace anywarp::conformance
